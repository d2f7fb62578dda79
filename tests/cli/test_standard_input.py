"""`search INDEX -`: one reply for each line, as it arrives."""

import csv
import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner
from helpers import random_codes, run

from distimvh import Index
from distimvh.cli import cli


def ask(path, lines, *options, code=0):
    data = b"\n".join(line if isinstance(line, bytes) else line.encode() for line in lines)
    result = CliRunner().invoke(cli, ["search", str(path), "-", *map(str, options)], data, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def replies(path, lines, *options):
    return [json.loads(line) for line in ask(path, lines, "--format", "jsonl", *options).stdout.splitlines()]


def rows_of(reply):
    return [hit["row"] for hit in reply["hits"]]


def as_line(values):
    return json.dumps(values.tolist())


def test_a_line_is_answered_before_the_next_is_written(index, path, Q):
    command = [sys.executable, "-m", "distimvh", "search", path, "-", "-k", "3", "--format", "jsonl"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ThreadPoolExecutor(1) as pool, subprocess.Popen(command, **pipes) as server:
        for query in Q[:2]:
            print(as_line(query), file=server.stdin, flush=True)
            try:
                reply = pool.submit(server.stdout.readline).result(timeout=300)
            except TimeoutError:
                server.kill()
                raise
            assert rows_of(json.loads(reply)) == index.search(query, 3).rows[0].tolist()
    assert server.returncode == 0


def test_every_way_to_write_a_vector_gives_the_same_hits(index, path, Q):
    words = list(map(str, Q[0].tolist()))
    lines = [sep.join(words) for sep in (",", " ", "\t", " , ")]
    lines += [f"\ufeff[{lines[0]}]\r", f"[ {lines[1]} ]", f"({lines[0]})", f"{{{lines[0]}}}"]
    lines.append(json.dumps({"id": "a", "vector": Q[0].tolist()}))
    assert list(map(rows_of, replies(path, lines))) == [index.search(Q[0]).rows[0].tolist()] * len(lines)


def test_a_bad_line_gets_an_error_and_the_next_is_served(index, path, Q):
    causes = {
        "": "is empty",
        "[]": "is empty",
        "1,2": "has 2 columns, but the model expects 24",
        "1,,2": "column 1 is ''",
        "[1, 2": "column 0 is '[1'",
        '{"a": 1': "is not JSON",
        '{"a": [1], "b": [2]}': "with 2 lists",
        "nan " * 24: "holds NaN",
        "1e300 " * 24: "too large",
        b"\xff\x00": "not a number",
    }
    *refused, served = replies(path, [*causes, as_line(Q[0])])
    for number, (reply, cause) in enumerate(zip(refused, causes.values(), strict=True)):
        assert reply["query"] == number and reply["error"].startswith(f"query {number}") and cause in reply["error"]
    assert (served["query"], rows_of(served)) == (len(causes), index.search(Q[0]).rows[0].tolist())


def test_in_csv_an_empty_line_ends_each_answer_also_one_without_hits(index, path, X):
    far = next(query for query in -X if not len(index.within(query, 0).rows))
    found, none, error, rest = ask(path, [as_line(X[5]), as_line(far), "x"], "--radius", 0).stdout.split("\n\n")
    assert [int(hit["row"]) for hit in csv.DictReader(io.StringIO(found))] == index.within(X[5], 0).rows.tolist()
    assert (none, rest) == ("query,rank,row,hamming", "")
    assert list(csv.DictReader(io.StringIO(error))) == [
        {"query": "2", "error": "query 2: column 0 is 'x', which is not a number"}
    ]


@pytest.mark.parametrize(
    "options", [("--rerank", 20, "--per", "year"), ("--where", "year>3", "--columns", "year"), ("--max-distance", 6)]
)
def test_options_give_what_they_give_for_a_file(tmp_path, base, path, Q, options):
    Index.build(base, path, items={"id": np.arange(1500), "year": np.arange(1500) % 30})
    np.save(tmp_path / "queries.npy", Q[:3])
    (tmp_path / "ids.csv").write_text("id\na\nb\nc\n")
    options = *options, "--query-items", tmp_path / "ids.csv"
    from_file = run("search", path, tmp_path / "queries.npy", "--format", "jsonl", *options).stdout
    *served, unnamed = replies(path, map(as_line, Q[:4]), *options)
    hits = [{"query": each["query"], "query_id": each["query_id"]} | hit for each in served for hit in each["hits"]]
    assert hits and hits == list(map(json.loads, from_file.splitlines()))
    assert "has no id" in unnamed["error"]


def test_codes_in_every_spelling(path):
    codes = random_codes(50, 64)
    Index.from_codes(codes, path)
    code, bits = codes[7], np.unpackbits(codes[7])
    lines = [code.tobytes().hex(), f'"0x{code.tobytes().hex()}"', "".join(map(str, bits)), as_line(bits), as_line(code)]
    lines.append(as_line(code.astype(int) - 128))
    *served, short, large = replies(path, [*lines, "abcd", "300 1 2 3 4 5 6 7"], "--packed", "--radius", 0)
    assert list(map(rows_of, served)) == [[7]] * len(lines)
    assert "16 bits, not 64" in short["error"] and "from 0 to 255" in large["error"]
    assert rows_of(replies(path, [str(int.from_bytes(code))], "--packed", "--as", "decimal", "-k", 1)[0]) == [7]
    assert "with --packed" in ask(path, lines, code=1).stderr


def test_bad_options_fail_before_any_line_is_answered(index, path, Q):
    refused = ask(path, [as_line(Q[0])], "--where", "year=1", code=1)
    assert "has no ids or columns" in refused.stderr and not refused.stdout
    assert "neither -o nor --json" in ask(path, [], "-o", "hits.csv", code=2).stderr
