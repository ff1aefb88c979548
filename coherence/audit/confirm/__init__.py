"""--confirm: settles each possible race by running the application in two legal orders.

All runs know a call as the nth of its thread from one call stack. planner.py finds where each pair
can be reversed, schedule.py fits those into a run, and plan.py writes that for the recorder.
search.py chooses the next run, and pairs.py decides whether a finding is cleared.

The run that shows noise comes after a difference, and not before it. A program with no difference
then needs two runs, and a seed from the clock cannot agree at first and differ later.
"""
