"""Where a release's own result was wrong: the value that the upgrade must give instead. CHANGELOG.md has each one."""


def correct_waiting_events(expected):
    """70a5e1c kept every event that waited for a parent. Only the newest of a key counts, and none after a delete.

    City `akl` has two waiting events, and the source deleted `wlg` while it waited.
    """
    stored, finished = expected["stored"], expected["finished"]
    stored["admin"]["/admin/handbook/waitingevent/"]["Pōneke"] = False
    stored["sync_state"]["types"]["city"]["waiting"] = 2
    finished["sync_state"]["types"]["city"] |= {"live": 24, "waiting": 1}
    finished["topic_verification"]["entries"] -= 1

    finished["entries"]["city:wlg"] = stored["entries"]["city:wlg"]
    del finished["published_events"]["city:wlg"], finished["next_reconciliation"]["city:wlg"]
    del finished["published_events"]["city:akl"][0]
    resolved = finished["lookups"]["resolve city"]
    resolved["missing"].insert(0, "wlg")
    for cities in (finished["lookups"]["list city"], resolved["items"]):
        cities[:] = [city for city in cities if city["id"] != "wlg"]
        next(city for city in cities if city["id"] == "akl")["replica_version"] = 1
    finished["entries"]["city:akl"]["replica_version"] = 1
    finished["published_events"]["city:akl"][0]["replica_version"] = 1


def correct_load_counts(expected):
    """70a5e1c counted a list file's unapplied rows as ok, under three counts. They are now rejected or `skipped`."""
    for name in ("job 28", "job 50"):
        result = expected["finished"]["jobs"][name]["result"]
        result["created"] = result.pop("changed")
        del result["older_than_the_replica"], result["waiting_for_a_parent"], result["skipped_as_archived"]


CORRECTIONS = {"70a5e1c": [correct_waiting_events, correct_load_counts]}


def apply_corrections(release, expected):
    for correct in CORRECTIONS.get(release, []):
        correct(expected)
    return expected
