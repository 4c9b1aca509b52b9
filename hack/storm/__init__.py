"""The storm: random edits and faults against the real controller, judged from the audit log.

    rounds.py    one seed's round: gusts of moves, each followed by a calm in which all must settle
    moves.py     the table of what users and operators do
    themes.py    which moves each tenant favours
    parts.py     the objects that the values can hold
    promotion.py the records that a Bundle may follow
    encryption.py the age keys, and files that sops encrypts for them
    tenant.py    one namespace with a Bundle and its inputs
    fleet.py     a tenant whose Bundle selects its clusters, with moves of its own
    weather.py   what the proxy does to requests and watches
    metrics.py   what Prometheus answers
    replicas.py  the leader and its standby
    rig.py       starts all of it
    run.py       plays a series of seeds, for the command and the soak test
    oracle/      the rules; it imports nothing of the product

A seed fixes the moves and the kinds of fault. The machine decides the exact timing, so a race
may need a few repeats of its seed.
"""
