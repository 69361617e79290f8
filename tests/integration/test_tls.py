import shutil
import subprocess
from pathlib import Path

import pytest

import graphs
from processes import started, until
from ridgeline import RidgelineError, SweepSpec, connect
from ridgeline.lab.login import Login, find_login
from ridgeline.lab.remote import RemoteLab


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_lab_works_with_tls_on_the_api_and_ray(home):
    names = "subjectAltName=IP:127.0.0.1,DNS:localhost"
    make = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -keyout key.pem -out cert.pem -addext {names}"
    subprocess.run(make.split(), check=True, capture_output=True)
    tls = ("--tls-cert", "cert.pem", "--tls-key", "key.pem", "--tls-ca", "cert.pem")
    with started("serve", "--port", "0", *tls) as head:
        printed = head.stdout.readline()
        login = find_login()
        assert login.url.startswith("https://127.0.0.1:") and login.url in printed
        assert {path.stat().st_mode & 0o777 for path in Path(home).glob("*.token")} == {0o600}
        with pytest.raises(RidgelineError, match="not trusted"):
            RemoteLab(Login(login.url, login.token)).machines()
        with started("agent", "--lab", login.url, "--tls-ca", "cert.pem") as plain:
            assert "This lab's Ray uses TLS" in plain.communicate()[1]
        with started("agent", "--lab", login.url, *tls), connect() as lab:
            until(lambda: [machine for machine in lab.machines() if machine.state == "online"])
            assert [
                result.status for result in lab.sweep(SweepSpec(models=[graphs.dense()], rounds=1, calibrate=False))
            ] == ["ok"]
        head.terminate()
        assert head.wait() == 0
