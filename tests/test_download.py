import hashlib
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from esc_cli.data.benchmarks import BENCHMARKS
from esc_cli.data.store import Store
from tests import sounds
from tests.conftest import esc


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        fault = self.server.faults.pop(0) if self.server.faults else None
        if self.headers["User-Agent"].startswith("python-requests"):
            fault = 403  # as Zenodo has answered
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Content-Length", str(len(self.server.body)))
        self.end_headers()
        self.wfile.write(self.server.body[:1000] if fault == "cut" else self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.faults = 0, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def serve(server, monkeypatch):
    """Serve a miniature of a benchmark in its official layout."""

    def serve(name, **changes):
        rows = []
        for index in range(12):
            label, fold = sounds.CLASSES[index % 3], 1 + index // 6
            folder = f"audio/fold{fold}" if name == "urbansound8k" else "audio"
            sounds.save(Path("packed/top", folder, f"{index}.wav"), sounds.make(label, index, rate=44_100), 44_100)
            rows.append(f"{index}.wav,{fold},{label},{label != 'knock'},{index}")
        table = Path("packed/top", BENCHMARKS[name].table)
        table.parent.mkdir()
        header = (
            "slice_file_name,fold,class,salience,fsID"
            if name == "urbansound8k"
            else "filename,fold,category,esc10,src_file"
        )
        table.write_text("\n".join([header, *rows]))
        server.body = Path(
            shutil.make_archive("served", "gztar" if name == "urbansound8k" else "zip", "packed")
        ).read_bytes()
        checked = {"archive_md5": server.body} if name == "urbansound8k" else {"table_md5": table.read_bytes()}
        sums = {key: hashlib.md5(contents).hexdigest() for key, contents in checked.items()}
        url = f"http://127.0.0.1:{server.server_port}/archive"
        monkeypatch.setitem(BENCHMARKS, name, replace(BENCHMARKS[name], url=url, **sums | changes))

    return serve


@pytest.mark.parametrize(("name", "clips"), [("esc50", 12), ("esc10", 8), ("urbansound8k", 12)])
def test_a_benchmark_is_downloaded_once_and_keeps_its_folds(server, serve, name, clips):
    serve(name)
    esc("prepare", name)
    esc("prepare", name)
    store = Store.open(Path("data", name))
    assert (len(store.segments), store.sample_rate, store.bandwidth_hz, server.requests) == (clips, 20_000, 10_000, 1)
    assert all(segment.fold == 1 + int(Path(segment.file).stem) // 6 for segment in store.segments)


def test_an_unpacked_copy_is_recognised(serve):
    serve("urbansound8k")
    esc("prepare", "packed/top")
    assert Store.open(Path("data/urbansound8k")).sample_rate == 20_000


def test_a_cut_download_and_a_server_error_are_retried(server, serve):
    serve("esc50")
    server.faults = ["cut", 503]
    esc("prepare")
    assert server.requests == 3


@pytest.mark.parametrize(("name", "checksum"), [("esc50", "table_md5"), ("urbansound8k", "archive_md5")])
def test_a_wrong_checksum_leaves_nothing_behind(serve, name, checksum):
    serve(name, **{checksum: "0" * 32})
    assert "wrong checksum" in esc("prepare", name, exit_code=1).stderr
    assert not list(Path("cache").iterdir()) and not Path("data", name).exists()


def test_no_network_says_what_to_do(server, serve):
    serve("esc50")
    server.shutdown()
    server.server_close()
    assert "esc prepare PATH/TO/ARCHIVE" in esc("prepare", exit_code=1).stderr


def test_esc10_from_a_copy_of_esc50(serve):
    serve("esc50")
    esc("prepare", "served.zip", "--benchmark", "esc10")
    assert len(Store.open(Path("data/esc10")).segments) == 8
