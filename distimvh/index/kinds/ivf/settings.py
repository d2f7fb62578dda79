"""Choosing a search's probe policy, its shortlists' margin, and its test for the queries to re-rank unasked."""

from typing import Any

import numpy as np

from distimvh.encoding.leading_quantiser import LeadingQuantiser
from distimvh.index.kinds.base import SearchParameters
from distimvh.index.kinds.ivf.calibration import MARGINS, SHOWN_KS, SHOWN_TARGETS, Calibration
from distimvh.index.kinds.ivf.inverted_file import InvertedFile
from distimvh.index.kinds.ivf.policy import ProbePolicy, cautious_policy, codes_suffice, kept_share, search_policy
from distimvh.index.kinds.ivf.precision import EstimateTest, spare_hits, usual_code_recall
from distimvh.limits import DEFAULT_RECALL

_SHORTLIST_SHARE = 0.12  # Of the misses that a target allows, the shortlists may cause this share.
_STRICT_SPARE_HITS = 22  # With these, few close calls need a second scan.


def search_settings(
    ivf: InvertedFile, parameters: SearchParameters
) -> tuple[ProbePolicy, EstimateTest | None, float | None]:
    """The probe policy of a search for the nearest rows; its test for close calls and its margin, if it has those."""
    calibration, k, is_product = ivf.calibration, max(parameters.k, 1), ivf.quantiser.is_product
    target = DEFAULT_RECALL if parameters.recall is None else parameters.recall
    if parameters.probes is not None:
        target = 1.0 if parameters.probes >= ivf.store.n_lists else DEFAULT_RECALL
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
    margin, loss = _margin(calibration, k, target) if isinstance(ivf.quantiser, LeadingQuantiser) else (None, 0.0)
    if parameters.probes is not None:
        return ProbePolicy(parameters.probes), test, margin

    manifest = ivf.exclusion.snapshot.manifest
    if not (calibration and calibration.has_thresholds):
        return cautious_policy(target, k, manifest.n_rows, ivf.store.n_lists, is_product=is_product), test, None

    kept = kept_share(code_recall, target, is_reranked=parameters.depth >= 2 * k) * (1 - loss)
    policy = search_policy(calibration, target, k, kept)
    measured = manifest.calibration
    # The k nearest of one row in t lie as far out as t·k of all the rows.
    if measured and (thinning := round(measured.n_rows / max(ivf.exclusion.n_eligible, 1))) > 1:
        policy = policy.at_least(search_policy(calibration, target, thinning * k, kept))
    return policy, test, margin


def _margin(calibration: Calibration | None, k: int, target: float) -> tuple[float | None, float]:
    """The narrowest margin that loses few enough neighbours, and its loss; or None for a scan that loses none.

    A thousand rows cannot show a very small loss, so a high target also has a least margin.
    """
    if calibration is None or not calibration.has_thresholds or target > 0.995:
        return None, 0.0
    least = np.interp(target, (0.95, 0.99), (MARGINS[0], 2 * MARGINS[0]))
    for margin, losses in zip(MARGINS, calibration.shortlist_losses.T, strict=True):
        loss = float(np.interp(np.log(k), np.log(SHOWN_KS), losses))
        if margin >= least and loss <= _SHORTLIST_SHARE * (1 - target):
            return margin, loss
    return None, 0.0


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
