"""Designs that the tests of field surveys share."""

from rarebayes import designs


def two_groups(kind, name, first, second):
    members = {1: kind(**{name: first}), 2: kind(**{name: second})}
    return designs.ByGroup(column="group", designs=members)


FORCED = designs.ForcedResponse(yes=1 / 6, no=1 / 6)
OPTIONAL = designs.OptionalUnrelated(p_a=0.6, pi_a=0.3, p_b=0.7, pi_b=0.25)
UNRELATED = two_groups(designs.UnknownUnrelated, "p", 0.8, 0.3)
LIE = two_groups(designs.LieDetector, "p", 0.2, 0.8)
CHEATING = two_groups(designs.CheatingDetection, "yes", 0.25, 0.75)
