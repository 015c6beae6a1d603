"""The jobs that are refused at submission, because no amount of waiting would let them start."""

from math import inf

from accounts.base.errors import Refused
from accounts.base.units import GPU, MINUTE, format_duration, format_gpu_time, format_gpus
from budgets.arithmetic import Balances
from budgets.rules import Rules
from budgets.tree import Tree
from scheduling.policy.books import price
from scheduling.policy.layout import Layout
from scheduling.policy.model import Job, Needs


def check_admission(job: Job, *, layout: Layout, rules: Rules, tree: Tree, balances: Balances) -> None:
    check_fit(job.needs, layout)
    check_house_rules(job, rules)
    check_price(job, rules=rules, tree=tree, balances=balances)


def check_house_rules(job: Job, rules: Rules) -> None:
    if rules.require_time_limit and job.time_limit_s is None:
        raise Refused("This pool requires a time limit. Give one with --time, like --time 4h.")
    beyond_s = rules.resumable_beyond_s
    if beyond_s and not (job.needs.resumable or job.interactive) and (job.time_limit_s or inf) > beyond_s:
        raise Refused(
            f"In this pool a job that may run for over {format_duration(beyond_s)} must be resumable. "
            f"Give --checkpoint-dir or --resumable, or --time {format_duration(beyond_s)} or less."
        )
    if 0 < rules.person_gpus * GPU < job.needs.mgpu:
        most = format_gpus(rules.person_gpus * GPU)
        raise Refused(f"In this pool one person may hold {most} at once. Ask for fewer.")


def check_fit(needs: Needs, layout: Layout) -> None:
    if layout.parts(needs):
        return
    nodes = [node for node in layout.nodes.values() if node.id not in needs.barred]
    if not nodes:
        raise Refused("This pool has no node that can run the job. Ask an operator to add one.")
    sizes = [node.mgpu for node in nodes]
    wanted = f"The job can never fit: it needs {format_gpus(needs.mgpu)}"
    if needs.mgpu > sum(sizes):
        raise Refused(f"{wanted}, and the pool has {format_gpus(sum(sizes))}. Ask for fewer.")
    instances = sorted({size for node in nodes for _, size in node.instances})
    if instances and all(node.whole_mgpu < max(GPU, needs.mgpu) for node in nodes):
        offered = ", ".join(f"{size / GPU:g}" for size in instances)
        raise Refused(f"{wanted}, and the cards are split into MIG instances. Ask for one of: {offered}.")
    if needs.nodes > min(len(nodes), needs.mgpu // GPU) or 0 < needs.nodes * max(sizes) < needs.mgpu:
        raise Refused(f"{wanted} spread over exactly {needs.nodes} nodes. Ask for another number of nodes.")
    if needs.one_node and needs.mgpu > max(sizes):
        raise Refused(
            f"{wanted} on one node, and the largest has {format_gpus(max(sizes))}. Ask for fewer: "
            "an agent cannot spread a job over nodes."
        )
    raise Refused(
        f"{wanted} with more CPUs or memory than they come with. Ask for less: no node has more than "
        f"{max(node.cpus for node in nodes)} CPUs or {max(node.memory_mb for node in nodes):,} MB."
    )


def check_price(job: Job, *, rules: Rules, tree: Tree, balances: Balances) -> None:
    leaf = tree.leaf[job.account]
    limit = balances.budget[leaf] * (1 + rules.overdraft) + balances.granted.get(leaf, 0)
    if price(job) <= limit:
        return
    if not limit:
        raise Refused(
            f"{tree.name(leaf)} has no budget in this pool, so it cannot fund a job. "
            "Ask its manager for a share, or submit with --unprotected."
        )
    affordable_s = int(limit // job.needs.mgpu)
    if affordable_s >= max(rules.min_runtime_floor_s, MINUTE) + MINUTE:
        affordable_s -= affordable_s % MINUTE
    remedy = f"It can afford --min-runtime {format_duration(affordable_s)}"
    if affordable_s < max(rules.min_runtime_floor_s, 1):
        remedy = "It cannot afford even the shortest minimum runtime for that many GPUs"
    raise Refused(
        f"The job can never be paid for: {format_gpus(job.needs.mgpu)} for "
        f"{format_duration(job.needs.min_runtime_s)} cost {format_gpu_time(price(job))}, and "
        f"{tree.name(leaf)} can spend at most {format_gpu_time(limit)}, overdraft included. {remedy}. "
        "You can also ask for fewer GPUs, or submit with --unprotected."
    )
