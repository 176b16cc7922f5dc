#!/bin/bash
# One campaign on one node. If the study has a [sweep], pick its point with --set. Submit again to resume.
#
#   sbatch --account=A jobscripts/slurm_campaign.sh STUDY --out DIR [--set KEY=VALUE]...
#
#SBATCH --job-name=campaign
#SBATCH --nodes=1
#SBATCH --exclusive
#SBATCH --time=01:00:00
set -eo pipefail

# Load your solver's modules here. PYTHON is the interpreter that has pipeline installed.
exec "${PYTHON:-python}" -m pipeline.campaign "$@"
