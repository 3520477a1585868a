"""The scripts of `tokenmill completion`, with Tab pressed in real shells."""

import os
import re
import shutil
import subprocess

import pytest

from terminal import CTRL_U, on_terminal

# Each starts with no settings of the user's, and then loads the script as the manual says.
SHELLS = {
    "bash": (["--norc", "--noprofile"], "PS1='rea''dy> '; source <(tokenmill completion bash)"),
    "zsh": (
        ["--no-rcs"],
        "PS1='rea''dy> '; autoload compinit; compinit -u -D; source <(tokenmill completion zsh)",
    ),
    "fish": (
        ["--no-config", "--private"],
        "function fish_prompt; echo rea'dy> '; end; set fish_autosuggestion_enabled 0; "
        "tokenmill completion fish | source",
    ),
}

COMPLETIONS = {
    "se": "serve",
    "help tok": "help tokenize",
    "completion z": "completion zsh",
    "serve --max-mod": "serve --max-model-len",
    "serve --no-enable-p": "serve --no-enable-prefix-caching",
    "serve --log-l": "serve --log-level",
    "run m --device r": "run m --device reference",
    "run m --device=r": "run m --device=reference",
    "run m -q aw": "run m -q awq",
    "run m --config my": r"run m --config my\ settings.yaml",
    "run m --system my": "run m --system my",
    "run sm": "run small.gguf",
    "run --threads 1 acme/": "run --threads 1 acme/big-model",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_values_files_and_cached_models(tokenmill, tmp_path, shell):
    if not shutil.which(shell):
        stop = pytest.fail if os.environ.get("TOKENMILL_REQUIRE_SERVICES") else pytest.skip
        stop(f"{shell} is missing: run 'scripts/install-packages test'")
    (tmp_path / "hub/models--acme--big-model").mkdir(parents=True)
    (tmp_path / ".local/share/fish/generated_completions").mkdir(parents=True)
    (tmp_path / "small.gguf").touch()
    (tmp_path / "my settings.yaml").touch()
    variables = {
        "HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "PATH": f"{tokenmill.parent}{os.pathsep}{os.environ['PATH']}",
    }
    flags, setup = SHELLS[shell]
    with on_terminal([shell, *flags], variables, cwd=tmp_path) as terminal:
        terminal.type(setup + "\r")
        terminal.wait_for_end("ready>")
        for typed, completed in COMPLETIONS.items():
            terminal.type(f"tokenmill {typed}\t@")
            line = terminal.wait_for_end("@").splitlines()[-1]
            assert line.rstrip("@ =") == f"ready> tokenmill {completed}"
            terminal.type(CTRL_U)
            terminal.wait_for_end("ready>")


def test_bash_offers_the_flags_that_help_shows(tokenmill):
    def offered(*words):
        script = (
            'source <("$0" completion bash); COMP_WORDS=(tokenmill "$@"); COMP_CWORD=$#; '
            '_tokenmill tokenmill "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"'
        )
        return set(
            subprocess.check_output(["bash", "-uc", script, tokenmill, *words]).decode().split()
        )

    commands = offered("") - {"help"}
    assert {"serve", "run", "completion"} <= commands
    for command in commands:
        text = subprocess.check_output([tokenmill, command, "--help"], text=True)
        shown = re.findall(r"(?m)^  (?:\S+, )*--(\[no-\])?([a-z0-9-]+)", text)
        flags = {f"--{name}" for _, name in shown} | {f"--no-{name}" for no, name in shown if no}
        assert offered(command, "--") == flags
