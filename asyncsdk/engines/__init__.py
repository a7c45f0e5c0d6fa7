"""Where tokens come from: one small interface, and the engines that implement it."""
