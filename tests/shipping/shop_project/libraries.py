"""A script that patches libraries, and changes their settings, before it runs a pipeline."""

import calendar
import codecs
import copyreg
import csv
import datetime
import email.utils
import fractions
import getpass
import http.client
import json
import mimetypes
import os
import pickle
import platform
import shlex
import socket
import sqlite3
import string
import sys
import textwrap
import urllib.parse
import uuid
import warnings
from unittest import mock

import apache_beam as beam
import checks
import numpy as np
import pandas as pd
import wrapt
import yaml
from absl import flags

SCALE = flags.DEFINE_integer("scale", 1, "A multiplier.")
flags.DEFINE_list("columns", [], "Some names.")
flags.FLAGS(["job", "--scale=10", "--columns=a,b"])
np.seterr(divide="raise")
np.set_printoptions(precision=2)
pd.set_option("display.max_rows", 7)
warnings.filterwarnings("error", "too old")
warnings.simplefilter("error", pd.errors.PerformanceWarning)
csv.register_dialect("pipes", delimiter="|")
codecs.register_error("star", lambda error: ("*", error.end))
copyreg.pickle(fractions.Fraction, lambda fraction: (float, (str(float(fraction)),)))
mimetypes.add_type("text/x-shop", ".shop")
sqlite3.register_adapter(complex, str)
yaml.SafeLoader.add_constructor("!twice", lambda loader, node: 2 * loader.construct_scalar(node))
socket.setdefaulttimeout(300)
calendar.setfirstweekday(6)

json.JSONEncoder.default = lambda self, value: sorted(value)
http.client._MAXHEADERS = 1000
string.Template.delimiter = "%"
urllib.parse.uses_netloc.append("shop")
urllib.parse.uses_relative.append("shop")
real_quote, real_decode = shlex.quote, json.JSONDecoder.decode
shlex.quote = lambda text: real_quote(text) + "!"
json.JSONDecoder.decode = lambda self, text: "nil" if text == "0" else real_decode(self, text)
wrapt.wrap_function_wrapper(textwrap, "shorten", lambda call, _, a, k: call(*a, **k).upper())


@pd.api.extensions.register_series_accessor("shop")
class Shop:
    def __init__(self, series):
        self.total = sum(series)


def imports_stand_in():
    import cloud_client

    return cloud_client.fetch() == 3


class Christmas(datetime.date):
    @classmethod
    def today(cls):
        return cls(2000, 12, 25)


def raised(action):
    try:
        action()
    except Exception as error:
        return type(error).__name__


def adapted():
    return sqlite3.connect(":memory:").execute("select ?", [1j]).fetchone() == ("1j",)


def opened():
    with shlex.open("nowhere") as file:
        return file.read() == "text"


def must_be_nil(value):
    assert value == "nil"


with beam.Pipeline(argv=sys.argv[1:]) as p:
    p | beam.Create(["0"]) | beam.Map(json.loads) | beam.Map(must_be_nil)

slow = pd.errors.PerformanceWarning
with (
    mock.patch.dict(sys.modules, cloud_client=mock.Mock(fetch=lambda: 3)),
    mock.patch("getpass.getuser", return_value="ann"),
    mock.patch("platform.node", side_effect=OSError),
    mock.patch("platform.machine", side_effect=["first", "second"]),
    mock.patch("os.getlogin", lambda: "bob"),
    mock.patch("email.utils.make_msgid", autospec=True, return_value="<id>"),
    mock.patch("shlex.open", mock.mock_open(read_data="text"), create=True),
    mock.patch.object(uuid.UUID, "urn", new_callable=mock.PropertyMock, return_value="urn"),
    mock.patch.object(uuid, "RFC_4122", "standard"),
    mock.patch("calendar.datetime", wraps=datetime, date=Christmas),
):
    checks.run(
        {
            "flags": lambda: (flags.FLAGS.scale, flags.FLAGS.columns) == (10, ["a", "b"]),
            "flag holder": lambda: SCALE.value == 10 and SCALE.present,
            "numpy errors": lambda: raised(lambda: np.ones(1) / 0) == "FloatingPointError",
            "numpy printing": lambda: str(np.array([1 / 3])) == "[0.33]",
            "pandas": lambda: pd.get_option("display.max_rows") == 7,
            "warning": lambda: raised(lambda: warnings.warn("too old", stacklevel=1)) is not None,
            "category": lambda: raised(lambda: warnings.warn(slow(), stacklevel=1)) is not None,
            "dialect": lambda: next(csv.reader(["a|b"], "pipes")) == ["a", "b"],
            "codec": lambda: "é".encode("ascii", "star") == b"*",
            "copyreg": lambda: pickle.loads(pickle.dumps(fractions.Fraction(1, 3))) == 1 / 3,
            "mime": lambda: mimetypes.guess_type("a.shop")[0] == "text/x-shop",
            "sqlite": adapted,
            "yaml": lambda: yaml.safe_load("!twice a") == "aa",
            "timeout": lambda: socket.getdefaulttimeout() == 300,
            "weekday": lambda: calendar.firstweekday() == 6,
            "method": lambda: json.dumps({2, 1}) == "[1, 2]",
            "plain setting": lambda: http.client._MAXHEADERS == 1000,
            "class setting": lambda: string.Template.delimiter == "%",
            "table": lambda: urllib.parse.urljoin("shop://a/b", "c") == "shop://a/c",
            "wrapper": lambda: shlex.quote("a b") == "'a b'!",
            "accessor": lambda: pd.Series([1, 2]).shop.total == 3,
            "stand-in module": imports_stand_in,
            "wrapt": lambda: textwrap.shorten("a b", 9) == "A B",
            "return value": lambda: getpass.getuser() == "ann",
            "side effect": lambda: raised(platform.node) == "OSError",
            "side effects": lambda: platform.machine() == "first",
            "built-in": lambda: os.getlogin() == "bob",
            "autospec": lambda: email.utils.make_msgid() == "<id>",
            "open": opened,
            "property": lambda: uuid.uuid4().urn == "urn",
            "patched constant": lambda: uuid.RFC_4122 == "standard",
            "patched class": lambda: calendar.datetime.date.today().day == 25,
        }
    )
