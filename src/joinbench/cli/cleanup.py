"""`cleanup`."""

from typing import Annotated

import typer

from joinbench.cli.common import FAILED, FINE, AsJson, DatabaseUrl, print_json, stored_runs, tell


def cleanup(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List, but remove nothing.")] = False,
    as_json: AsJson = False,
    db: DatabaseUrl = None,
) -> None:
    """List, then remove, the pods and jobs that killed runs left.

    It touches only what bears the id of a run that its database knows to have ended. Run it where
    you ran joinbench, with the same kubeconfig or HADOOP_CONF_DIR.
    """
    from joinbench.clusters.cleanup import clean_up

    say, findings = tell if as_json else print, []
    for finding in clean_up(stored_runs(db), remove=not dry_run):
        findings.append(finding)
        if finding.what:
            say(f"Run {finding.run_id[:8]} left {finding.what}")
    for finding in findings:
        if finding.error:
            task = f"remove {finding.what}" if finding.what else "look at its cluster"
            tell(f"Run {finding.run_id[:8]}: could not {task}: {finding.error}")
    removed = sum(finding.removed for finding in findings)
    say(f"Removed {removed}." if findings else "Nothing was left.")
    if as_json:
        print_json(findings)
    raise typer.Exit(FAILED if any(finding.error for finding in findings) else FINE)
