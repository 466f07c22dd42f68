"""Holds the reading of CUDA_VISIBLE_DEVICES to the real driver, as far as one GPU can."""

PROGRAM = """
    import concurrent.futures, subprocess, sys
    from gpufl.device import identity
    (gpu,) = every = identity.machine_gpus()
    assert [(each.uuid, each.guessed) for each in identity.cuda_gpus(every)] == [(gpu.uuid, False)]
    forms = ["0", "", "0,0", " 0", "0 ,1", "0gpu2", "+0", "-1", "0,-1", "0,1,0", "1,0", ",0", "all"]
    forms += [gpu.uuid, gpu.uuid[:8], gpu.uuid.upper(), f"{gpu.uuid},0", f"0,{gpu.uuid}"]
    forms += [f"{gpu.uuid},{gpu.uuid}", f" {gpu.uuid}", f"{gpu.uuid} ", "GPU-", gpu.uuid.lower()]
    forms += [f"{gpu.uuid}x", "MIG" + gpu.uuid[3:], "GPU-" + gpu.uuid[4:].replace("-", "")]
    script = identity.__file__.replace("identity", "list_cuda")

    def differs(form):
        environment = {**os.environ, "CUDA_VISIBLE_DEVICES": form}
        shown = subprocess.check_output([sys.executable, "-IS", script], env=environment)
        return bool(shown) != bool(identity.guess_visible(form, every))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        print([form for form, wrong in zip(forms, pool.map(differs, forms)) if wrong])
"""


def test_the_guess_agrees_with_the_driver(machine):
    assert machine.run(machine.program(PROGRAM)).ok().out == "[]\n"
