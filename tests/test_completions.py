"""`headrace completions`, in bash."""

import shlex

import pytest
from shell import Shell


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    with Shell(tmp_path_factory.mktemp("completions")) as started:
        yield started


def offered(shell, line):
    """What bash offers for a tab at the end of `line`."""
    words = line.split(" ")
    script = f"""
        source <(headrace completions bash)
        function=$(complete -p headrace | sed -E 's/.*-F ([^ ]+).*/\\1/')
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        set +e
        $function headrace {shlex.join([words[-1], words[-2]])}
        echo "${{COMPREPLY[@]}}"
    """
    return sorted(shell.output(script).split())


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("headrace s", ["scheduler", "schema", "sql", "submit"]),
        ("headrace submit --d", ["--date", "--deploy-mode", "--dialect"]),
        ("headrace submit flow.yaml --deploy-mode c", ["client", "cluster"]),
        ("headrace sql --format ", ["arrow", "csv", "json", "table"]),
        ("headrace sql -f examples/customer_spend/spend.s", ["examples/customer_spend/spend.sql"]),
        ("headrace jobs l", ["list", "logs"]),
        ("headrace jobs kill --ma", ["--master"]),
        ("headrace dry-run --fu", ["--full"]),
        ("headrace run --fu", ["--full"]),
        ("headrace completions z", ["zsh"]),
        # With no offer, bash completes a file's name.
        ("headrace submit exa", []),
    ],
)
def test_bash_offers_what_the_help_shows(shell, line, words):
    assert offered(shell, line) == words


@pytest.mark.parametrize("name", ["zsh", "fish", "elvish", "powershell"])
def test_other_shells_get_a_script(shell, name):
    script = shell.output(f"headrace completions {name}")
    assert "deploy-mode" in script
    assert "num-executors" not in script
