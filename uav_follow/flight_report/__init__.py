"""The report of one flight, from a bag or a trace: an HTML page, and exports of the target's track."""
