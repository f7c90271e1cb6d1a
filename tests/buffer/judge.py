"""Compares the history with the database, once the buffers are empty."""

from collections import Counter, defaultdict

from history import BASE


class Verdict:
    def __init__(self, writes, items, dead):
        """`items` has each id's number, and `dead` the id, kind and value of each dead row."""
        self.violations = set()
        self.counts = Counter(writes=len(writes), dead_rows=len(dead))
        self._dead = Counter(dead)
        by_id = defaultdict(list)
        for write in writes:
            by_id[write.id].append(write)
            self.counts[write.fate] += 1
            self.counts["replicated"] += write.waits and write.fate == "confirmed"
        for id, own in by_id.items():
            judge = {"put": self._puts, "bad": self._bad}.get(own[0].family, self._adds)
            judge(own, items.get(id))
        for id in items.keys() - by_id.keys():
            self._convict("Invented", f"nobody wrote {id}")
        for row in self._dead:
            self._convict("WronglyDead", f"{row} is not a bad row")

    def _convict(self, name, what):
        self.violations.add((name, what))

    def _count(self, write, times):
        if times > 1:
            self._convict("Twice", f"{write} was saved {times} times")
        elif times and write.fate == "refused":
            self._convict("Invented", f"{write} was saved")
        elif not times and write.is_owed:
            self._convict("Lost", f"{write} was not saved")
        self.counts["doubtful_but_saved"] += times and write.fate == "doubtful"
        self.counts["lost_in_crashes"] += not times and write.exposed and write.fate == "confirmed"

    def _adds(self, writes, total):
        total = total or 0
        for write in writes:
            self._count(write, total // write.value % BASE)
        if total >= writes[-1].value * BASE:
            self._convict("Invented", f"{writes[0].id} is {total}, more than was sent")

    def _bad(self, writes, saved):
        [write] = writes
        self._count(write, self._dead.pop((write.id, write.kind, str(write.value)), 0))
        if saved is not None:
            self._convict("Invented", f"{write} is bad, and was saved")

    def _puts(self, writes, value):
        saved = next((each for each in writes if each.value == value), None)
        owed = next((each for each in reversed(writes) if each.is_owed), None)
        if value is not None and (not saved or saved.fate == "refused"):
            self._convict("Invented", f"{writes[0].id} is {value}, which Redis never took")
        elif owed and (value or 0) < owed.value:
            # The documented edge: a slow worker has saved a put that a crash had lost.
            if saved and saved.exposed:
                self.counts["late_puts"] += 1
            else:
                self._convict("OldPut", f"{owed} ended as {value}")
