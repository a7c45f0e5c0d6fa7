from asyncsdk.engines.processes.parent import use_child_main as use_child_main  # MOVED
