"""Finds the model's line for each launch of the code that torch.compile generates.

Inductor's cache ignores lines and modules, so what it stores of them may come from another version
of the model. Dynamo traces the model in every run, so the lines are taken from its graph instead.

live.py finds the compiled graphs in the process. traced.py reads Dynamo's graph, generated.py reads
Inductor's texts, and matching.py joins the two.

All of this runs in the profiled program, under another name and perhaps in another Python. So it
uses the standard library alone, and its imports are relative.
"""
