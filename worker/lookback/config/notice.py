"""The `[notice]` table of the system file: the content of adverse-action notices."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from lookback.config.log import Feature
from lookback.config.values import CategoryValue, CategoryValues, ConfigTable, OneOrMany
from lookback.errors import format_suggestion

NoticeText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]


class Contact(ConfigTable):
    name: NoticeText
    """The name."""
    address: OneOrMany[NoticeText] = Field(min_length=1)
    """The lines of the address."""
    telephone: NoticeText | None = None
    """The telephone number."""


class ReportingAgency(Contact):
    telephone: NoticeText
    """The toll-free number, which 15 U.S.C. 1681m(a)(3)(A) requires."""
    code: CategoryValue | None = None
    """The agency's value in `reporting_agency_field`."""


class CreditScore(ConfigTable):
    """The log fields that hold a credit score from a consumer report, and the score's description."""

    field: str
    """The field with the credit score."""
    date_field: str
    """The field with the date on which the score was created."""
    date_format: str | None = None
    """The `strptime` format of that date. Default: ISO 8601."""
    range: tuple[int, int]
    """The lowest and the highest possible score."""
    missing: CategoryValues = []
    """The codes that mean no score."""
    provider: NoticeText | None = None
    """Who provided the score. Default: the applicant's reporting agency."""
    factor_fields: OneOrMany[str] = Field(min_length=1, max_length=4)
    """The fields with up to four key factors, the most important first."""
    factor_labels: dict[str, NoticeText] = {}
    """The text of each key factor's code."""
    inquiries_field: str | None = None
    """The field that says whether the number of inquiries was a key factor."""

    @model_validator(mode="after")
    def _validate_range_order(self) -> Self:
        if self.range[0] >= self.range[1]:
            raise ValueError(f"range must be [minimum, maximum] with minimum < maximum, got {list(self.range)}.")
        return self


class Statements(ConfigTable):
    """The legal statements. The defaults are those of 12 CFR 1002.9(b)(1) and of Form C-1 in its appendix C."""

    ecoa: NoticeText = (
        "The Federal Equal Credit Opportunity Act prohibits creditors from discriminating against credit applicants "
        "on the basis of race, color, religion, national origin, sex, marital status, age (provided the applicant has "
        "the capacity to enter into a binding contract); because all or part of the applicant's income derives from "
        "any public assistance program; or because the applicant has in good faith exercised any right under the "
        "Consumer Credit Protection Act. The Federal agency that administers compliance with this law concerning this "
        "creditor is:"
    )
    """The Equal Credit Opportunity Act notice. Default: 12 CFR 1002.9(b)(1)."""
    consumer_report: NoticeText = (
        "Our credit decision was based in whole or in part on information obtained in a report from the consumer "
        "reporting agency listed below. You have a right under the Fair Credit Reporting Act to know the information "
        "contained in your credit file at the consumer reporting agency. The reporting agency played no part in our "
        "decision and is unable to supply specific reasons why we have denied credit to you. You also have a right to "
        "a free copy of your report from the reporting agency, if you request it no later than 60 days after you "
        "receive this notice. In addition, if you find that any information contained in the report you receive is "
        "inaccurate or incomplete, you have the right to dispute the matter with the reporting agency."
    )
    """The statement that a consumer report was used. Default: Form C-1."""
    credit_score: NoticeText = (
        "We also obtained your credit score from the consumer reporting agency and used it in making our credit "
        "decision. Your credit score is a number that reflects the information in your consumer report. Your credit "
        "score can change, depending on how the information in your consumer report changes."
    )
    """The statement that a credit score was used. Default: Form C-1."""
    inquiries: NoticeText = "Number of recent inquiries on consumer report"
    """The key factor for the number of inquiries. Default: Form C-1."""
    other_source: NoticeText = (
        "Our credit decision was based in whole or in part on information obtained from an affiliate or from an "
        "outside source other than a consumer reporting agency. Under the Fair Credit Reporting Act, you have the "
        "right to make a written request, no later than 60 days after you receive this notice, for disclosure of the "
        "nature of this information."
    )
    """The statement that another outside source was used. Default: Form C-1."""


class NoticeSpec(ConfigTable):
    creditor: Contact
    """The creditor."""
    federal_agency: Contact
    """The creditor's federal agency, from appendix A of 12 CFR part 1002."""
    action: NoticeText | dict[str, NoticeText]
    """The action taken: one sentence, or one for each unfavourable decision."""
    # These two have no default, since a wrong one would silently omit a statement that the FCRA requires.
    reporting_agencies: list[ReportingAgency]
    """The consumer reporting agencies whose reports were used. `[]` declares that there are none."""
    other_source: bool
    """Whether an affiliate or another outside source supplied information."""
    reporting_agency_field: str | None = None
    """The field with the `code` of each applicant's agency. Default: all agencies are listed."""
    credit_score: CreditScore | None = None
    """The credit score from a consumer report, if one is used."""
    addressee: list[OneOrMany[str]] = []
    """The fields of each line of the name and address."""
    reasons: dict[str, NoticeText] = {}
    """The wording of each feature or one-hot set as a reason. Default: its label and value."""
    missing_reasons: dict[str, NoticeText] = {}
    """The same, where the value is null or a special code."""
    logged_reasons: dict[str, NoticeText] = {}
    """The wording of each value of `log.reasons`."""
    statements: Statements = Field(default_factory=Statements)
    """Your own text for the legal statements, such as a translation."""
    template: str | None = None
    """The Jinja template of the notice's body. Default: built in."""
    date_format: NoticeText | None = None
    """The `strftime` format of the notice's dates. Default: as in January 8, 2027."""

    @property
    def record_fields(self) -> dict[str, str]:
        """The log fields that a notice reads, by system-file key. Audits do not read them."""
        fields = {"notice.reporting_agency_field": self.reporting_agency_field}
        for line_index, line in enumerate(self.addressee):
            fields |= {f"notice.addressee[{line_index}][{index}]": field for index, field in enumerate(line)}
        if score := self.credit_score:
            keys = ("field", "date_field", "inquiries_field")
            fields |= {f"notice.credit_score.{key}": getattr(score, key) for key in keys}
            fields |= {f"notice.credit_score.factor_fields[{i}]": field for i, field in enumerate(score.factor_fields)}
        return {key: field for key, field in fields.items() if field}

    @model_validator(mode="after")
    def _validate_agency_references(self) -> Self:
        agencies = self.reporting_agencies
        if not agencies and (self.credit_score or self.reporting_agency_field):
            raise ValueError("credit_score and reporting_agency_field require an entry in reporting_agencies.")
        if self.reporting_agency_field and len({agency.code for agency in agencies} - {None}) < len(agencies):
            raise ValueError("reporting_agency_field requires a distinct code for each of reporting_agencies.")
        if self.credit_score and not (self.credit_score.provider or self.reporting_agency_field or len(agencies) == 1):
            raise ValueError("credit_score.provider is required, since there are several reporting_agencies.")
        return self


def validate_reason_keys(spec: NoticeSpec, features: Mapping[str, Feature]) -> None:
    """Raise `ValueError` for a reason whose key can be neither a feature nor a one-hot set."""
    names = [*features, *(feature.one_hot for feature in features.values() if feature.one_hot)]
    for table_name, table in (("reasons", spec.reasons), ("missing_reasons", spec.missing_reasons)):
        for key in table:
            # An inferred set is named by its members' common prefix, or else by its members joined with "/".
            is_set_name = sum(name.startswith(key) for name in features) > 1 or set(key.split("/")) <= set(features)
            if key not in names and not is_set_name:
                raise ValueError(f"notice.{table_name}: {key!r} is not in [features].{format_suggestion(key, names)}")
