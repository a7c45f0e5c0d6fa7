from asyncsdk.tasks.evaluation.run import find_trained, record_trained  # MOVED

__all__ = ["find_trained", "record_trained"]
