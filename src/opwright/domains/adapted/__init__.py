"""Standard and com.microsoft operators that run once they are rewritten around a node of ours."""
