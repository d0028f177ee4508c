import httpx


def test_up_prints_a_working_password_for_each_extra_login(tiltyard, monkeypatch):
    logins = tiltyard("up")["extra_logins"]
    assert [(each["username"], each["role"]) for each in logins] == [("developer", "user"), ("viewer", "viewer")]
    monkeypatch.setitem(tiltyard.environment, "TILTYARD_EXTRA_LOGINS", "developer:user,viewer:viewer,late:op")
    done = tiltyard.command("up")
    assert "late has no login yet" in done.stderr
    for each in logins:
        assert f"{each['username']} ({each['role']}) with the password {each['password']}" in done.stdout
        login = {"username": each["username"], "password": each["password"]}
        assert httpx.post(f"{tiltyard.url}/auth/token", json=login, trust_env=False, timeout=120).is_success
