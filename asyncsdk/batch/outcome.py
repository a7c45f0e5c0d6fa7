from asyncsdk.batch.job import Outcome as Outcome  # MOVED
