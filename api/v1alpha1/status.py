"""What the controller reports, and remembers across restarts.

Status is the root of trust for stored state: users cannot write it, and it holds the digest
of every state Secret.
"""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, model_validator

from api.v1alpha1.base import Model, Timestamp
from api.v1alpha1.promotion import PromotionStatus
from api.v1alpha1.spec import DriftIgnore, KubeConfig


class StatusModel(Model):
    model_config = ConfigDict(extra="ignore")


class Condition(StatusModel):
    """One aspect of the Bundle's state."""

    type: str
    """Ready, Reconciling, Stalled, Healthy, Drifted or Published."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition holds."""
    reason: str
    """The cause, as one word."""
    message: str
    """The cause, for people."""
    observed_generation: int | None = None
    """Generation that the condition describes."""
    last_transition_time: Timestamp
    """When status last changed."""


class InventoryEntry(StatusModel):
    """One object, in Flux's format."""

    id: str
    """<namespace>_<name>_<group>_<kind>."""
    v: str
    """API version, without the group."""


class Inventory(StatusModel):
    """Objects that the Bundle has written or is about to write, in the order of applying."""

    entries: list[InventoryEntry]
    """The objects."""


class Phase(StrEnum):
    PENDING = "Pending"
    APPLYING = "Applying"
    # Written, and either still waited for or not waited for at all.
    APPLIED = "Applied"
    READY = "Ready"
    # Written, but not ready in time.
    UNHEALTHY = "Unhealthy"
    # Could not be written.
    FAILED = "Failed"


class StageStatus(StatusModel):
    """Progress of one stage."""

    name: str
    """Name of the stage."""
    phase: Phase
    """Applied is written but not yet ready; Unhealthy never got ready; Failed was not written."""
    message: str | None = None
    """Why the stage is Unhealthy or Failed."""
    refused: list[str] | None = None
    """Inventory ids of the first objects that kept a Failed stage from being written."""


class ModuleStatus(StatusModel):
    """The module that was rendered."""

    repository: str | None = None
    """Where it came from."""
    version: str = ""
    """Its version."""
    digest: str = ""
    """Digest of its manifest or artifact."""


class InstanceStatus(StatusModel):
    """Progress of one instance in the newest revision."""

    name: str
    """Name of the instance."""
    namespace: str
    """Namespace of the instance."""
    module: ModuleStatus = ModuleStatus()
    """The module that was rendered."""
    depends_on: list[str] | None = None
    """Instances that go first."""
    stages: list[StageStatus] = []
    """Stages, in order."""
    applied: str | None = None
    """Digest of the content that this instance last completed, hooks included."""
    adopted: bool | None = None
    """Whether it was found installed, and this Bundle has not completed it yet."""
    hook_run: str | None = None
    """Identifies the install or upgrade whose hooks are under way."""
    hooks_done: list[str] | None = None
    """Hooks that have succeeded in hookRun, or during deletion."""
    hook_runs: int | None = None
    """How many of its rollouts have run hooks. It tells a hook's Job from an earlier one."""
    last_rendered_in: str | None = None
    """For an instance that has left, the id of the revision that holds its delete hooks."""
    uninstalled: bool | None = None
    """Whether its objects were deleted, so that it is installed anew if it returns."""

    @model_validator(mode="before")
    @classmethod
    def _from_first_release(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("applied") == "adopted":
            return data | {"applied": None, "adopted": True}
        return data


class Result(StrEnum):
    PROGRESSING = "Progressing"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    SUPERSEDED = "Superseded"


class HistoryEntry(StatusModel):
    """A stored revision."""

    id: str
    """Identifies the rendered content; the value for the rollback-to annotation."""
    digest: str
    """Digest of the stored revision."""
    revision: str
    """Revision of the sources."""
    origin_revision: str | None = None
    """Commit that the source was built from."""
    result: Result
    """How the last rollout of this revision ended."""
    summary: str = ""
    """What that rollout changed."""
    message: str | None = None
    """Why it failed."""
    started_at: Timestamp
    """When it started."""
    finished_at: Timestamp | None = None
    """When it first ended with this result."""
    rollback: bool | None = None
    """Whether it was a rollback."""
    rejected: bool | None = None
    """Whether somebody has rolled back from it, so that onFailure does not return to it."""
    inputs: str
    """Fingerprint of the inputs that rendered this revision."""
    shared_inputs: str
    """Fingerprint of the inputs that are the same on every cluster."""
    delete_hooks: bool | None = None
    """Whether the revision has hooks to run on deletion."""
    secret_values: bool | None = None
    """Whether it was rendered from secret values, which its objects may show."""
    cue_version: str | None = None
    """Version of the cue program that rendered the revision."""
    promoted_from: str | None = None
    """Revision of the source of promotion.from whose record it was pinned to."""


class HeldInstance(StatusModel):
    """An instance that a rollback holds."""

    name: str
    """Name of the instance."""
    id: str
    """The revision that it was rolled back to."""
    digest: str | None = None
    """Digest of its content in that revision; unset if that revision lacks the instance."""
    rejected: str | None = None
    """Digest of the content that it was rolled back from; unset if it had been removed."""
    pending: str | None = None
    """Digest of other content that the inputs rendered at the time, and that had not started."""
    trigger: Literal["Failure", "Annotation"]
    """What asked for the rollback."""
    pinned: bool | None = None
    """Whether the hold outlasts new inputs."""


class Hold(StatusModel):
    """A rollback that is in force."""

    id: str
    """The revision that is held."""
    trigger: Literal["Failure", "Annotation"]
    """What asked for the rollback."""
    inputs: str
    """Fingerprint of the inputs at the time."""
    rejected: str
    """Id of the content that was rolled back from."""
    message: str
    """Why."""
    pinned: bool | None = None
    """Whether the hold outlasts new inputs."""
    instances: list[HeldInstance] | None = None
    """The instances that are held. If unset, all are."""
    partial: bool | None = None
    """Whether only those instances were rolled back, and not the whole Bundle."""
    following: bool | None = None
    """Whether the other instances follow the inputs again."""
    left: dict[str, str] | None = None
    """Objects that could not be rolled back, by inventory id, each with the cause."""
    adopted: list[str] | None = None
    """Inventory ids of objects that the rejected revision took over, and that are not pruned."""


class Clearance(StatusModel):
    """How far a plan has come through approval and windows. It is dropped once that is done."""

    id: str | None = None
    """Id of the plan's content; unset for leaving a cluster."""
    terms: str
    """Digest of the settings and the cluster that it holds for."""
    approved: bool | None = None
    """Whether the plan was approved."""
    destroys: list[str] | None = None
    """Digests of the deletions and recreations that the approver was shown."""
    started: bool | None = None
    """Whether the plan has started, so that no window holds it any more."""


class MetricStatus(StatusModel):
    """What one metric showed in the last check."""

    name: str
    """Name of the metric."""
    result: Literal["Passed", "Failed", "Inconclusive"]
    """Inconclusive is no data, NaN, or no usable answer."""
    value: str | None = None
    """The value; of several, the one that is furthest out of range, or nearest to its bounds."""
    message: str | None = None
    """Why it is Failed or Inconclusive."""


class AnalysisStatus(StatusModel):
    """The analysis of the newest revision. That revision is applied only once it has passed."""

    id: str
    """History id of the revision."""
    settings: str
    """Digest of the queries and ranges that were counted. Other ones start the counts again."""
    phase: Literal["Running", "Passed", "Failed"] = "Running"
    """How far the analysis is."""
    passed: int = 0
    """Checks that passed; spec.analysis.iterations of them pass the revision."""
    failed: int = 0
    """Checks that failed; spec.analysis.threshold of them fail the revision."""
    started_at: Timestamp
    """When the revision was found ready."""
    last_check_at: Timestamp | None = None
    """When a check last passed or failed."""
    requested_at: str | None = None
    """The requestedAt annotation that was last seen. Another one starts a failed analysis again."""
    metrics: list[MetricStatus] | None = None
    """The last check. Dropped once the analysis has passed."""


class TargetStatus(StatusModel):
    """The state of the Bundle on one cluster."""

    last_applied_revision: str | None = None
    """Revision of the sources that was last applied in full."""
    last_attempted_revision: str | None = None
    """Revision of the sources that was last tried."""
    last_applied_id: str | None = None
    """History id of the revision that was last applied in full."""
    instances: list[InstanceStatus] | None = None
    """Progress of each instance."""
    history: list[HistoryEntry] | None = None
    """The last five revisions, newest first, and older ones with delete hooks still to run."""
    analysis: AnalysisStatus | None = None
    """The analysis of the newest revision, if it has or had one."""
    hold: Hold | None = None
    """The rollback in force."""
    last_handled_rollback_to: str | None = None
    """The rollback-to annotation that was last acted on."""
    approved: str | None = None
    """Id of content that was approved and is not fully applied yet."""
    clearance: Clearance | None = None
    """What approval and windows have allowed the plan that is under way."""
    ignored: list[DriftIgnore] | None = None
    """The drift.ignore rules in force. A removed one lasts until its change is rolled out."""
    skipped: list[str] | None = None
    """Inventory ids of objects that a rollout left alone, and that are still to be applied."""
    rollback_to_inputs: str | None = None
    """Fingerprint of the shared inputs when the rollback-to annotation was first acted on."""
    last_handled_release: str | None = None
    """The release-rollback annotation that was last acted on."""
    removing: bool | None = None
    """Whether the cluster was taken off the list, and its objects are being deleted."""
    finished_jobs: dict[str, str] | None = None
    """Jobs that must not run again, by inventory id, each with the digest of its content."""

    @model_validator(mode="before")
    @classmethod
    def _from_first_release(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("approved") == "removal":
            return data | {"approved": None, "removing": True}
        return data


class ClusterStatus(TargetStatus):
    """The state of the Bundle on a listed or selected cluster."""

    name: str
    """Name of the cluster."""
    group: str | None = None
    """Rollout group of the cluster."""
    ready: bool = False
    """Whether the cluster is healthy on the current revision."""
    reason: str | None = None
    """Why it is or is not ready, as one word."""
    message: str | None = None
    """Why it is or is not ready, for people."""
    ready_since: Timestamp | None = None
    """Since when it has been healthy on its revision; the start of the soak."""
    identity: str | None = None
    """The inventory's cluster: the UID of its kube-system, and a digest of its address."""
    kube_config: KubeConfig | None = None
    """How to reach the cluster once it is taken off the list."""
    inventory_digest: str | None = None
    """Digest of the stored inventory."""
    selected: bool | None = None
    """True while a selector matches it, and false once none does. Unset for a listed cluster."""
    labels: dict[str, str] | None = None
    """The labels that it was selected with."""
    summarized: bool | None = None
    """Whether the rest of its state is in the Secret that an entry of summaries names."""


class ClusterSummary(StatusModel):
    """Clusters of a large fleet that stand alike."""

    clusters: list[str]
    """Their names."""
    group: str | None = None
    """Their rollout group."""
    ready: bool = False
    """Whether they are healthy on the current revision."""
    reason: str | None = None
    """Why they are or are not ready, as one word."""
    message: str | None = None
    """The same for people, as one of them has it."""
    last_applied_revision: str | None = None
    """Revision of the sources that was last applied in full."""
    hold: Hold | None = None
    """The rollback in force, as one of them has it."""
    digest: str
    """Digest of their stored state."""

    def entries(self) -> list[ClusterStatus]:
        alike = ("group", "ready", "reason", "message", "last_applied_revision", "hold")
        shared = {field: getattr(self, field) for field in alike}
        return [ClusterStatus(name=name, summarized=True, **shared) for name in self.clusters]


class PlanStatus(StatusModel):
    """A plan that is held back."""

    id: str
    """The value for the approve annotation."""
    summary: str
    """Counts of what would change."""
    revision: str | None = None
    """Revision of the sources."""
    changes: list[str] = []
    """The first hundred changes, deletions and recreations first. Never holds values."""
    omitted: int | None = None
    """How many more changes there are."""
    digest: str | None = None
    """Digest of all changes with their old and new values, which are stored masked in a Secret."""


_BY_TYPE = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}


class BundleStatus(TargetStatus):
    """The observed state of a Bundle. Its own cluster is described here, others in clusters."""

    observed_generation: int = -1
    """Last generation that was reconciled, or that stalled."""
    conditions: Annotated[list[Condition], Field(json_schema_extra=_BY_TYPE)] | None = None
    """Ready summarises the others."""
    last_handled_reconcile_at: str | None = None
    """The requestedAt annotation that was last acted on."""
    inventory: Inventory | None = None
    """Objects in the Bundle's own cluster."""
    plan: PlanStatus | None = None
    """The plan that waits for approval or for a window."""
    next_window: Timestamp | None = None
    """When the next window opens, while a plan waits for it."""
    clusters: list[ClusterStatus] | None = None
    """State on each cluster, and on removed ones until they are cleaned up. See also summaries."""
    summaries: list[ClusterSummary] | None = None
    """In a fleet of more than 32: all clusters but the first that fail and the last to change."""
    source_revisions: dict[str, str] | None = None
    """Applied revision of each Flux source, as Kind/namespace/name, for dependents to compare."""
    rollouts: int | None = None
    """How many plans have started. It is part of a plan's id, so an approval works only once."""
    promotion: PromotionStatus | None = None
    """What was promoted from this Bundle, and to it."""

    def every_cluster(self) -> list[ClusterStatus]:
        """With those that are only in summaries. `state.summaries.read_fleet` has them in full."""
        found = {cluster.name: cluster for cluster in self.clusters or ()}
        for summary in self.summaries or ():
            if not found.keys() >= set(summary.clusters):
                found |= {c.name: c for c in summary.entries() if c.name not in found}
        return list(found.values())

    def condition(self, type_: str) -> Condition | None:
        return next((c for c in self.conditions or () if c.type == type_), None)
