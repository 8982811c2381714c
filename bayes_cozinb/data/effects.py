"""What a call's class, FILTER and status say about it."""

import re
from functools import lru_cache

from bayes_cozinb.data.names import BLANKS, key

CODING, UNRECOGNIZED, SILENT = range(3)  # in the order in which annotations of one variant are preferred


def _terms(*texts: str) -> frozenset[str]:
    return frozenset(key(term).removesuffix("variant") for text in texts for term in text.split())


_CODING = _terms(
    # MAF, with the spellings of Oncotator and Funcotator
    "Missense_Mutation Nonsense_Mutation Nonstop_Mutation Frame_Shift_Del Frame_Shift_Ins In_Frame_Del "
    "In_Frame_Ins Splice_Site Translation_Start_Site Start_Codon_SNP Start_Codon_Del Start_Codon_Ins "
    "Stop_Codon_Del Stop_Codon_Ins nonsense nonstop",
    # Sequence Ontology
    "missense stop_gained stop_lost start_lost initiator_codon frameshift inframe_insertion inframe_deletion "
    "disruptive_inframe_insertion disruptive_inframe_deletion conservative_inframe_insertion "
    "conservative_inframe_deletion splice_acceptor splice_donor protein_altering coding_sequence "
    "transcript_ablation exon_loss rare_amino_acid",
    # ANNOVAR
    "nonsynonymous nonsynonymous_SNV stopgain stoploss startloss stopgain_SNV stoploss_SNV splicing "
    "frameshift_insertion frameshift_deletion frameshift_substitution frameshift_block_substitution "
    "nonframeshift_insertion nonframeshift_deletion nonframeshift_substitution "
    "nonframeshift_block_substitution",
)
_SILENT = _terms(
    # MAF
    "Silent 3'UTR 5'UTR 3'Flank 5'Flank IGR Intron RNA lincRNA Splice_Region De_novo_Start_InFrame "
    "De_novo_Start_OutOfFrame three_prime_UTR five_prime_UTR three_prime_flank five_prime_flank UTR Flank "
    "noncoding promoter",
    # Sequence Ontology
    "synonymous synonymous_coding stop_retained start_retained incomplete_terminal_codon 3_prime_UTR "
    "5_prime_UTR 5_prime_UTR_premature_start_codon_gain 3_prime_UTR_truncation 5_prime_UTR_truncation "
    "upstream_gene downstream_gene intergenic intergenic_region intragenic conserved_intron "
    "conserved_intergenic exon non_coding_exon non_coding_transcript non_coding_transcript_exon "
    "nc_transcript NMD_transcript coding_transcript transcript gene mature_miRNA miRNA splice_donor_region "
    "splice_donor_5th_base splice_polypyrimidine_tract regulatory_region regulatory_region_ablation "
    "regulatory_region_amplification TF_binding_site TFBS_ablation TFBS_amplification sequence_feature "
    "sequence",
    # ANNOVAR
    "synonymous_SNV intronic UTR3 UTR5 upstream downstream ncRNA ncRNA_exonic ncRNA_intronic ncRNA_splicing "
    "ncRNA_UTR3 ncRNA_UTR5",
)
# SnpEff adds these beside a variant's real consequence, whether or not that is silent.
CONTEXT_ONLY = frozenset({"structural_interaction_variant", "protein_protein_contact"})

# The wga tags say how a sample's DNA was prepared, not that a call failed.
_PASSING = frozenset({"", "na", "nan", "pass", "passed", "wga", "nativewgamix"})
_NOT_SOMATIC = frozenset({"germline", "likelygermline", "loh", "likelyloh", "strongloh"})
_REFUTED = frozenset({"invalid", "wildtype", "redacted", "uncalled", "failed"})


def terms(value: str) -> list[str]:
    """The distinct parts of a compound value."""
    if value.lower() in BLANKS:
        return []
    parts = (part.strip() for part in re.split(r"[&,;+|/]|\\x3b", value))
    return list(dict.fromkeys(part for part in parts if part.lower() not in BLANKS))


def annovar_class(region: str, exonic: str) -> str:
    """One class from ANNOVAR's two columns: the second says what an exonic variant does."""
    effects = terms(exonic)
    return ";".join(effects + [term for term in terms(region) if not (effects and term == "exonic")])


@lru_cache(maxsize=4096)
def severity(value: str) -> int:
    """A class is silent only if all its terms are known to be."""
    names = [key(term).removesuffix("variant") for term in terms(value)]
    ranks = (CODING if name in _CODING else SILENT if name in _SILENT else UNRECOGNIZED for name in names)
    return min(ranks, default=UNRECOGNIZED)


def filter_fault(value: str) -> str:
    return "" if all(key(term) in _PASSING for term in terms(value)) else "failed FILTER"


def rejects_sample(value: str) -> bool:
    """Whether a FILTER value sets aside the whole sample, as MC3 does for a tumor's second aliquot."""
    return any(key(term) in ("nonpreferredpair", "contest", "badseq") for term in terms(value))


def status_fault(value: str) -> str:
    name = key(value)
    return "marked germline" if name in _NOT_SOMATIC else "marked invalid" if name in _REFUTED else ""
