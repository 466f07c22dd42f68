"""A process's steps, which are the turns of its main loop, found from the repetition of its work.

`finding` takes a stretch of `launches`. In it, `loops` finds what repeats, `main_loop` says which
loop the user would call the step, and `body` where its body begins. `turns` cuts the whole run
there, `measuring` times the steps, and `steady` says which are steady. `judged` and `sample` pick
the steps and copy the rows for the steady pass.
"""
