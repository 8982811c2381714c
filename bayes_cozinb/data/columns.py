"""Which column of a mutation table plays which role."""

from collections.abc import Mapping, Sequence

from bayes_cozinb.data.ledger import shorten
from bayes_cozinb.data.names import key
from bayes_cozinb.errors import InputError

Named = Mapping[str, str | None]

_ANNOVAR = ["refGene", "refGeneWithVer", "ensGene", "knownGene", "ncbiRefSeq"]
_PATIENT = "icgc_donor_id patient_id patient patient_barcode bcr_patient_barcode case_submitter_id donor_id"

# For each role, the column names that play it, best first.
_NAMES = {
    "tumor": "ModelID DepMap_ID Tumor_Sample_Barcode Tumour_Sample_Barcode icgc_sample_id icgc_specimen_id "
    "sample_id sample_barcode sample_name sample samples tumor_sample_id tumor_sample tumor_id tumour_id "
    f"tumor_barcode tumor_name barcode {_PATIENT} submitter_id case_id tumor tumour tumors tumours "
    "patients case cell_line",
    "gene": "Hugo_Symbol gene_symbol HGNC_symbol symbol gene_name gene genes hugo "
    + " ".join(f"Gene.{source}" for source in _ANNOVAR)
    + " gene_affected gene_id Ensembl_gene_id Entrez_Gene_Id entrez_id entrez",
    "class": "Variant_Classification One_Consequence Consequence consequence_type VariantInfo "
    "MolecularConsequence effect variant_effect ExonicFunc mutation_type mutation_class classification "
    "variant_annotation annotation variant_class class type",
    "region": "Func",
    "chromosome": "Chromosome chrom chr seqnames contig",
    "position": "Start_Position chromosome_start start_pos start pos position chromStart",
    "ref": "Reference_Allele reference_genome_allele ref_allele ref reference",
    "alt": "Tumor_Seq_Allele2 mutated_to_allele alternate_allele variant_allele alt_allele Tumor_Seq_Allele "
    "tumor_allele mutant_allele alt var End_Position chromosome_end end",  # the end stands in for alleles
    "other_alt": "Tumor_Seq_Allele1",
    "filter": "FILTER filters",
    "status": "Mutation_Status somatic_status",
    "validation": "Validation_Status",
    "count": "count counts mutation_count n_mutations num_mutations mutations mutated n value",
    "patient": _PATIENT,
}
ROLES = {role: [key(name) for name in names.split()] for role, names in _NAMES.items()}
_SYNONYMS = {"sample": "tumor", "tumour": "tumor", "effect": "class"}


def check_named(columns: Named | None) -> dict[str, str | None]:
    """The user's own choice of columns, by role."""
    if columns is not None and not isinstance(columns, Mapping):
        raise InputError("columns maps roles to column names, as in {'tumor': 'Case', 'gene': 'Locus'}.")
    named = {_SYNONYMS.get(role, role): name for role, name in (columns or {}).items()}
    for role in named.keys() - {*ROLES, "clinical_id"}:
        raise InputError(f"columns has no role {role!r}; the roles are {', '.join(ROLES)} and clinical_id.")
    return named


def position_of(name: str, header: Sequence[str]) -> int | None:
    """Where a column is, by its exact name or else in any letter case."""
    if name in header:
        return header.index(name)
    return next((at for at, cell in enumerate(header) if key(cell) == key(name)), None)


def find_roles(header: Sequence[str], named: Named) -> dict[str, int]:
    """The position of each role that the header has."""
    where = {key(name): at for at, name in reversed(list(enumerate(header)))}
    found = {role: next((where[name] for name in ROLES[role] if name in where), None) for role in ROLES}
    found |= {
        role: position_of(name, header) if name else None for role, name in named.items() if role in ROLES
    }
    if found["gene"] is not None and (source := key(header[found["gene"]]).removeprefix("gene")):
        for role, prefix in (("class", "exonicfunc"), ("region", "func")):
            if role not in named:  # ANNOVAR: take the annotations that belong to this gene model
                found[role] = where.get(prefix + source, found[role])
    if found["position"] is not None and "count" not in named:
        found["count"] = None  # one row is one variant, whatever else the table counts
    taken = {found[role] for role in named if role in found}
    if found["patient"] == found["tumor"]:
        found["patient"] = None
    return {role: at for role, at in found.items() if at is not None and (role in named or at not in taken)}


def lists_mutations(roles: Mapping[str, int]) -> bool:
    """Whether these columns make a table of one mutation a row. ANNOVAR writes one tumor a file."""
    return "gene" in roles and ("tumor" in roles or "region" in roles)


def require_named(header: Sequence[str], named: Named, where: str) -> None:
    for role, name in named.items():
        if name and role in ROLES and position_of(name, header) is None:
            raise InputError(f"{where} has no column {name!r}; its columns are {shorten(', '.join(header))}")


def missing_column(header: Sequence[str], roles: Mapping[str, int], where: str) -> InputError:
    examples = {"tumor": "Tumor_Sample_Barcode", "gene": "Hugo_Symbol"}
    absent = [role for role in examples if role not in roles]
    lacks = " and ".join(f"no {role} column (such as {examples[role]})" for role in absent)
    fix = ", ".join(f"{role!r}: NAME" for role in absent)
    return InputError(
        f"{where} has {lacks} among [{shorten(', '.join(header))}], and is not a matrix of counts; "
        f"name the column with columns={{{fix}}}."
    )
