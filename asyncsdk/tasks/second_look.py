from asyncsdk.tasks.extraction.second_look import SecondLook  # MOVED

__all__ = ["SecondLook"]
