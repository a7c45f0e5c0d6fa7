from asyncsdk.decoding.drafts.drafter import AcceptanceRates  # MOVED

__all__ = ["AcceptanceRates"]
