"""From what a search asks for to how it is done: its probe policy, and which of its queries are re-ranked unasked."""

from typing import Any

import numpy as np

from distimvh.index.kinds.base import SearchParameters
from distimvh.index.kinds.ivf.calibration import SHOWN_KS, SHOWN_TARGETS, Calibration
from distimvh.index.kinds.ivf.inverted_file import InvertedFile
from distimvh.index.kinds.ivf.policy import ProbePolicy, cautious_policy, codes_suffice, kept_share, search_policy
from distimvh.index.kinds.ivf.precision import EstimateTest, spare_hits, usual_code_recall
from distimvh.limits import DEFAULT_RECALL, whole_number

_WEIGHED_UP_TO = 0.97
_STRICT_SPARE_HITS = 22  # With these, few doubtful queries need a second scan.


def search_settings(ivf: InvertedFile, parameters: SearchParameters) -> tuple[ProbePolicy, EstimateTest | None]:
    """The probe policy of a search for the nearest rows, and its test for close calls if it needs one."""
    calibration, k, is_product = ivf.calibration, max(parameters.k, 1), ivf.quantiser.is_product
    target = DEFAULT_RECALL if parameters.recall is None else parameters.recall
    if parameters.probes is not None:
        target = 1.0 if whole_number("probes", parameters.probes) >= ivf.store.n_lists else DEFAULT_RECALL
    code_recall = calibration.code_recall(k) if calibration else usual_code_recall(ivf.quantiser)
    is_strict = not codes_suffice(code_recall, target)
    if parameters.reranks:
        test = None
    elif is_strict:
        test = EstimateTest(k, k + max(_STRICT_SPARE_HITS, k // 2), True, is_product)
    elif calibration and codes_suffice(float(calibration.crowd_recall[0]), target):
        test = None  # Its crowds are ties, as among rows of zeros and ones.
    else:
        test = EstimateTest(k, k + spare_hits(k), False, is_product)
    if parameters.probes is not None:
        return ProbePolicy(parameters.probes), test

    manifest = ivf.exclusion.snapshot.manifest
    if not (calibration and calibration.has_thresholds):
        return cautious_policy(target, k, manifest.n_rows, ivf.store.n_lists, is_product=is_product), test

    kept = kept_share(code_recall, target, is_reranked=parameters.depth >= 2 * k)
    policy = search_policy(calibration, target, k, kept)
    measured = manifest.calibration
    # The k nearest of one row in t lie as far out as t·k of all the rows.
    if measured and (thinning := round(measured.n_rows / max(ivf.exclusion.n_eligible, 1))) > 1:
        policy = policy.at_least(search_policy(calibration, target, thinning * k, kept))
    return policy, test


def may_weigh_tails(parameters: SearchParameters, test: EstimateTest | None) -> bool:
    """Whether a search can spare the few neighbours that a tail weight costs. The calibration has counted those."""
    return (parameters.recall or DEFAULT_RECALL) <= _WEIGHED_UP_TO and not (test and test.is_strict)


def shown_recalls(calibration: Calibration) -> list[dict[str, Any]]:
    """What `info` says of some searches: their measured recall, that of the codes' order alone, and their policy."""
    lines = []
    for row, column in np.ndindex(len(SHOWN_KS), len(SHOWN_TARGETS)):
        k, target = SHOWN_KS[row], SHOWN_TARGETS[column]
        most = calibration.code_recall(k)
        policy = search_policy(calibration, target, k, kept := kept_share(most, target))
        measured = kept * float(calibration.shown_recalls[row, column])
        line = {"k": k, "target": target, "measured": measured, "most": most}
        lines.append(line | {"first_cells": policy.first, "alpha": None if policy.probes_all else policy.alpha})
    return lines
