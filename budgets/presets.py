"""House rules that suit a team of a certain size. Each sets the same keys, so one can replace another."""

PRESETS: dict[str, dict[str, str]] = {
    # 3 to 5 people, who can talk to each other: few rules.
    "small": {
        "interactive_hours": "mon-fri 09:00-18:00",
        "strict_lane": "off",
        "preempt_after_run": "0s",
        "require_time_limit": "off",
        "resumable_beyond": "0s",
        "account_order": "priority",
    },
    # 6 to 15: nobody knows every job, so long ones must be able to make way.
    "medium": {
        "interactive_hours": "mon-fri 09:00-18:00",
        "strict_lane": "off",
        "preempt_after_run": "0s",
        "require_time_limit": "off",
        "resumable_beyond": "1d",
        "account_order": "priority",
    },
    # More: every job says how long it may run, and short ones go first inside an account.
    "large": {
        "interactive_hours": "mon-fri 09:00-18:00",
        "strict_lane": "off",
        "preempt_after_run": "15m",
        "require_time_limit": "on",
        "resumable_beyond": "1d",
        "account_order": "runtime",
    },
}
