"""The stacks of a C++ program, through every kind of frame."""

from support.native_programs import build, marked_stacks


class NativeStacks:
    def test_a_native_stack_is_exact_or_ends_early(self, machine):
        program = build("stacks.cpp", machine.folder / "stacks", "-g")
        flags = ["-g", "-shared", "-fPIC"]
        plugins = [
            build(
                "plugin.cpp",
                machine.folder / f"{style}{room}.so",
                *flags,
                f"-DROOM={room}",
                f"-Wl,--build-id={style}",
            )
            for style in ("sha1", "none")
            for room in (200, 2000)
        ]
        # The program launches from a signal's handler on purpose, which ThreadSanitizer reports.
        options = f"{machine.variables.get('TSAN_OPTIONS', '')} report_signal_unsafe=0"
        result = machine.launch([program, *plugins, plugins[0]], TSAN_OPTIONS=options).whole()
        assert len(set(result.out.split())) < 5, "no plugin took the address of another"
        stacks = marked_stacks(result)
        assert stacks.pop("deeper") == ["recurse"] * 1023 + ["leaf"]
        assert "over 1,024 deep" in result.warnings
        assert stacks == {
            "inlined": ["main_inlined", "inlined"],
            "alloca": ["main_alloca", "alloca", "leaf"],
            "realigned": ["main_realigned", "realigned"],
            "tail_calls": ["main_tail_calls", "first_jump", "second_jump", "leaf"],
            "ambiguous": ["main_ambiguous", "leaf"],
            "deep": ["main_deep", *["recurse"] * 1001, "leaf"],
            "signal": ["main_signal", "raise", "handler", "leaf"],
            "fiber": ["fiber", "leaf"],
            "generated": ["leaf"],
            "lying": ["leaf"],
            "warm_up": ["beside_the_loader()"],
            "thread": ["thread"],
            **{f"plugin{number}": ["main_plugin", "plugin"] for number in range(1, 6)},
        }
