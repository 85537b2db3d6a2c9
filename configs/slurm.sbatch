#!/usr/bin/env bash
# One task for each GPU. Usage: sbatch configs/slurm.sbatch compare DATA --out SHARED/FOLDER
#SBATCH --job-name=fitjax
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@180

# Three minutes before the time is up, the tasks get SIGTERM, save, and leave with status 143.
# The job then queues again, and the same command goes on from what was saved.
srun fitjax "$@" --distributed
status=$?
if [ "$status" -eq 143 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
