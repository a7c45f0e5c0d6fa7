from asyncsdk.tuning.recipe import BadPairs as BadPairs  # MOVED
from asyncsdk.tuning.recipe import checked_rows as checked_rows  # MOVED
from asyncsdk.tuning.recipe import trained_options as trained_options  # MOVED
