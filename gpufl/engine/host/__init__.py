"""What a process's host was doing at any time.

threads.py orders each launching thread's calls and samples, periods.py splits any period among
them, and causes.py puts a stack and a state into plain words.
"""
