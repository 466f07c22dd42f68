import json
import re
import socket
import urllib.error

import psutil
import pytest
from support.machine import ROOT, Job, eventually
from tools.monitor.watching import fetch, served_url, tool, watch

from gpufl.model.series import SERIES
from gpufl.tools.monitor.prometheus import DCGM_NAMES

SERVING = ("--prometheus", 0, "--interval", 0.15)


def listening(job):
    sockets = psutil.Process(job.process.pid).net_connections("tcp")
    return [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]


def samples(url, name):
    found = re.findall(rf"(?m)^{name}{{(.*)}} (\S+)$", fetch(url))
    return [(dict(re.findall(r'(\w+)="(.*?)"', labels)), float(value)) for labels, value in found]


def values(url, name):
    return {labels["gpu"]: value for labels, value in samples(url, name)}


def test_a_real_prometheus_stores_dcgm_exporters_names_units_and_labels(machine, board):
    program = tool("prometheus")
    board.set(0, gpm_2=79.5, gpm_21=1000, power=412.5)
    board.set(1, odd_name=1)
    with watch(machine, *SERVING, "--series", "all", FAKE_DEVICES=2) as job:
        targets = [{"targets": [served_url(job).split("/")[2]]}]
        scrape = {"job_name": "gpus", "scrape_interval": "1s", "static_configs": targets}
        (machine.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
        command = [program, "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        with Job([*command, "--web.listen-address=127.0.0.1:0"], None, machine.folder, {}) as real:
            eventually(lambda: "ready to receive" in real.err or real.process.poll() is not None)
            api = f"http://127.0.0.1:{listening(real)[0].port}/api/v1"

            def query(text):
                return json.loads(fetch(f"{api}/query?query={text}"))["data"]["result"]

            def first_gpus(name):
                return float(query(f"{name}{{gpu='0'}}")[0]["value"][1])

            power, odd = eventually(lambda: query("sort_desc(DCGM_FI_DEV_POWER_USAGE)"), 60)
            assert power["value"][1] == "412.5"
            assert power["metric"].pop("UUID").startswith("GPU-a0a0a0a0-")
            expected = {"gpu": "0", "device": "nvidia1", "pci_bus_id": "00000000:1A:00.0"}
            expected |= dict.fromkeys(("hostname", "Hostname"), socket.gethostname())
            assert power["metric"].items() >= {**expected, "modelName": "Stand-in GPU"}.items()
            assert odd["metric"]["modelName"] == '[red]"G,\x1b[2J\n界'
            assert first_gpus("DCGM_FI_PROF_SM_ACTIVE") == 0.795
            assert first_gpus("DCGM_FI_PROF_PCIE_RX_BYTES") == 1000 * 2**20
            assert first_gpus("DCGM_FI_DEV_FB_USED") == 1024
            assert all(len(query(name)) == 2 for name in DCGM_NAMES.values())
            kinds = json.loads(fetch(f"{api}/metadata"))["data"]
            counters = [name for name in kinds if kinds[name][0]["type"] == "counter"]
            assert counters == ["DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"]
            board.set(1, lost=1)
            eventually(lambda: len(query("DCGM_FI_DEV_POWER_USAGE")) == 1)


def test_alone_it_listens_on_loopback_and_prints_nothing(machine, board):
    with watch(machine, *SERVING) as job:
        url = served_url(job)
        assert [each.ip for each in listening(job)] == ["127.0.0.1"]
        assert values(url, "DCGM_FI_DEV_GPU_TEMP") == {"0": 30}
        assert "DCGM_FI_PROF_SM_ACTIVE" not in fetch(url)
        with pytest.raises(urllib.error.HTTPError, match="at /metrics"):
            fetch(f"{url}/other")
        job.process.terminate()
        result = job.result().ok()
    assert (result.out, result.err.count("\n"), board.calls("nvmlGpm")) == ("", 1, [])


@pytest.fixture
def ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")


def test_a_link_local_address_keeps_its_interface(machine, ipv6):
    # Loopback lacks this address. Without the interface, the error would be "Invalid argument".
    result = machine.gpufl("monitor", "--prometheus", "[fe80::1%lo]:0", "--duration", 0.1)
    assert result.status == 2
    assert "Cannot assign requested address" in result.err


def test_it_serves_ipv6_beside_a_format(machine, ipv6):
    with watch(machine, "--prometheus", "[::1]:0", "--format", "jsonl") as job:
        assert json.loads(job.line())["power"] == 70
        assert values(served_url(job), "DCGM_FI_DEV_POWER_USAGE") == {"0": 70}


def test_a_lost_gpu_keeps_only_its_last_xid(machine, board):
    board.set(2, no_xids=1)
    with watch(machine, *SERVING, FAKE_DEVICES=3) as job:
        url = served_url(job)
        assert values(url, "DCGM_FI_DEV_XID_ERRORS") == {"0": 0, "1": 0}
        board.xid(31, card=1)
        board.xid(79, card=1)
        eventually(lambda: values(url, "DCGM_FI_DEV_XID_ERRORS")["1"] == 79)
        board.set(1, lost=1)
        eventually(lambda: fetch(url).count('gpu="1"') == 1)
        assert values(url, "DCGM_FI_DEV_XID_ERRORS") == {"0": 0, "1": 79}


def test_values_are_withdrawn_while_a_stuck_reader_holds_up_the_ticks(machine):
    with watch(machine, *SERVING, "--format", "jsonl", FAKE_DEVICES=16) as job:
        url = served_url(job)
        assert fetch(url)
        eventually(lambda: fetch(url) == "")


def test_mig_instances_stand_for_their_card(machine):
    with watch(machine, *SERVING, FAKE_MIG=0) as job:
        found = [labels for labels, _ in samples(served_url(job), "DCGM_FI_DEV_FB_USED")]
    assert [(each["GPU_I_ID"], each["GPU_I_PROFILE"]) for each in found] == [
        ("1", "3g.40gb"),
        ("2", "3g.40gb"),
    ]
    assert {(each["UUID"][:4], each["modelName"]) for each in found} == {("GPU-", "Stand-in GPU")}


def test_a_silent_client_holds_up_neither_a_scrape_nor_the_end(machine):
    with watch(machine, *SERVING) as job:
        url = served_url(job)
        with socket.create_connection(tuple(listening(job)[0])):
            assert "DCGM_FI_DEV_GPU_UTIL" in fetch(url)
            job.process.terminate()
            assert job.process.wait(9) == 0


def test_a_port_in_use_is_refused_with_the_remedy(machine):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = machine.gpufl("monitor", "--prometheus", taken.getsockname()[1])
    assert result.status == 2
    assert "Address already in use. Stop what listens there, or give another port" in result.err


def test_the_manual_lists_every_series_with_its_unit_and_metric():
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    for name, series in SERIES.items():
        assert re.search(rf"(?m)^\| `{name}` \| {series.unit} \|.*`{DCGM_NAMES[name]}`", manual)
