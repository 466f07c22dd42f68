"""A process's steps, which are the turns of its main loop, found from the repetition of its work.

`launches` reads a stretch of launches, `loops` finds what repeats in it, `main_loop` says which of
those loops the user would call the step, and `body` where its body begins. `finding` cuts the whole
run there, `steady` judges the steps, and `sample` copies the rows of a few for the steady pass.
"""
