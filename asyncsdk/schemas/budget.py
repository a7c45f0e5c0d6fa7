# MOVED
from asyncsdk.schemas.limits import check_time as spend
from asyncsdk.schemas.limits import time_limit

__all__ = ["spend", "time_limit"]
