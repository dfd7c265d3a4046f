"""The offsets from UTC that the abbreviations of time zones stand for."""

import datetime
import functools

from clipsgd_jax.data.zones import zone_named

# By hours ahead of UTC. Where two places share a name, it is that of the one that has summer time.
_NAMES = {
    -11: "SST",
    -10: "HST",
    -9: "AKST HDT",
    -8: "PST AKDT",
    -7: "MST PDT",
    -6: "CST MDT",
    -5: "EST CDT COT PET",
    -4: "AST EDT CLT",
    -3.5: "NST",
    -3: "ADT ART BRT CLST",
    -2.5: "NDT",
    -2: "BRST",
    0: "WET WEZ",
    1: "BST CET MET MEZ WEST WESZ WAT",
    2: "CEST MEST MESZ EET OEZ CAT SAST",
    3: "EEST OESZ MSK EAT TRT",
    5: "PKT",
    7: "ICT",
    8: "AWST HKT SGT MYT PHT",
    9: "JST KST",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_OFFSETS = {name: 3600.0 * hours for hours, names in _NAMES.items() for name in names.split()}
# IST is India's time, Ireland's summer time and Israel's winter time. These offsets put it an hour
# after GMT and an hour before IDT, so that the steps between rows are right in all three places.
UNPLACED = {"IST": 3600.0, "IDT": 7200.0}


@functools.cache
def offsets_by_name(zone: str | None) -> dict[str, float]:
    """Seconds ahead of UTC. The names that the user's ``zone`` uses mean what they mean there.

    >>> offsets_by_name(None)["CST"] / 3600, offsets_by_name("Asia/Shanghai")["CST"] / 3600
    (-6.0, 8.0)
    """
    if zone is None:
        return _OFFSETS | UNPLACED
    seasons = (datetime.datetime(2025, month, 15, tzinfo=zone_named(zone)) for month in (1, 7))
    own = {
        str(each.tzname()).upper(): (each.utcoffset() or datetime.timedelta()).total_seconds()
        for each in seasons
    }
    return _OFFSETS | own
