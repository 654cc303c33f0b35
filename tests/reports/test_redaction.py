import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from onyx_beam_runner.compat.options import option_values
from onyx_beam_runner.reports.redaction import Redactor


@pytest.mark.parametrize(
    ("flags", "keywords", "text", "expected"),
    [
        (["--password=two words"], {}, "with two words.", "with [hidden]."),
        (["--s3_secret_access_key", "a/b+c"], {}, "?k=a%2Fb%2Bc", "?k=[hidden]"),
        ([], {"auth_token": "it\\s"}, r"got 'it\\s'", "got '[hidden]'"),
        ([], {"login": {"user": "anna", "pwd": "pw12"}}, "anna pw12", "anna [hidden]"),
        (['--config={"token": "t0k3n"}'], {}, "bad t0k3n", "bad [hidden]"),
        (['--config={"password": "a, b c"}'], {}, "bad a, b c", "bad [hidden]"),
        (["--header=Authorization: Bearer t0k3n"], {}, "Bearer t0k3n", "Bearer [hidden]"),
        (["--db=postgres://anna:pw12@db/x"], {}, "pw12 refused", "[hidden] refused"),
        (["--input=https://h/f?v=2024&sig=Ab3d"], {}, "v=2024&sig=Ab3d", "v=2024&sig=[hidden]"),
        (["--db=postgres://anna:a/b1@db/x"], {}, "a/b1 refused", "[hidden] refused"),
        (["--repo=https://0123456789abcdef@h/x"], {}, "//0123456789abcdef@h", "//[hidden]@h"),
        (["--key=Zx81Qq"], {}, "Zx81Qq", "[hidden]"),
        ([], {}, "at mysql://anna:p@ss@db/x", "at mysql://anna:[hidden]@db/x"),
        (["--group_key=user", "--tokenizer=bert"], {}, "bert by user", "bert by user"),
        (["--author=anna", "--no_auth", "--token=1"], {}, "anna has 1", "anna has 1"),
    ],
)
def test_only_values_that_may_be_secrets_are_hidden(flags, keywords, text, expected):
    assert Redactor(option_values(PipelineOptions(flags, **keywords)))(text) == expected


def test_an_option_that_the_scripts_own_parser_took_is_hidden(monkeypatch):
    monkeypatch.setattr("sys.argv", ["job.py", "words.txt", "--db_password", "hunter2"])
    redact = Redactor(option_values(PipelineOptions(["--token=t0k3n"])))
    assert redact("words.txt hunter2 t0k3n") == "words.txt [hidden] [hidden]"
