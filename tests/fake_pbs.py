"""Stand-ins for qsub, qstat, qselect, qdel and PALS's mpiexec, with the answers of OpenPBS 23.06.

Jobs really run: from $HOME, with a clean environment. `install` puts the commands in a folder, and the server's
settings in its config.json:

    history     false for a server that keeps none
    limit       jobs per user
    paused      true keeps jobs queued
    walltime_s  kill jobs after this long, whatever they asked for
    hosts       {name: command prefix that enters it}, for jobs of several nodes
    script_host the command prefix that enters the host on which job scripts run
    inert       true never runs a job
    faults      {command: [what its next calls do]}: "down", "garbage", "banner", "silent", "slow" or "vanish"
"""

import contextlib
import fcntl
import getpass
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

QUEUES = ("workq", "debug", "debug-scaling", "prod", "preemptable", "capacity")
USER = f"{getpass.getuser()}@pbshost"


class Server:
    def __init__(self, home):
        self.home = Path(home)
        self.env = {"PATH": f"{self.home}/bin:{os.environ.get('PATH')}"}

    def install(self, **config):
        for folder in ("bin", "jobs", "home"):
            (self.home / folder).mkdir(parents=True)
        for name in ("qsub", "qstat", "qselect", "qdel", "mpiexec", "module"):
            path = self.home / "bin" / name
            path.write_text(
                f'#!/bin/sh\nexec {shlex.join([sys.executable, "-IS", __file__, str(self.home), name])} "$@"\n'
            )
            path.chmod(0o755)
        self.write("config", {"history": True, "limit": 999, "paused": False, "faults": {}, "hosts": {}} | config)
        return self

    def read(self, name):
        return json.loads((self.home / f"{name}.json").read_text())

    def write(self, name, content):
        (draft := self.home / f"draft{os.getpid()}").write_text(json.dumps(content))
        draft.replace(self.home / f"{name}.json")

    @contextlib.contextmanager
    def changing(self, name):
        with (self.home / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield (content := self.read(name))
            self.write(name, content)

    def configure(self, **changes):
        with self.changing("config") as config:
            config.update(changes)

    def jobs(self):
        names = sorted((path.stem for path in self.home.glob("jobs/*.json")), key=lambda name: int(name.split(".")[0]))
        return {name: self.read(f"jobs/{name}") for name in names}

    def live(self):
        return [name for name, job in self.jobs().items() if job["job_state"] != "F"]

    def calls(self, command):
        return (self.home / "calls").read_text().split().count(command)

    def end(self, job_id, how, **fields):
        with self.changing(f"jobs/{job_id}") as job:
            job.update(job_state="F", comment=f"{job.get('comment', 'Not Running')} and {how}", **fields)

    def qsub(self, arguments, fault):
        script = Path(arguments.pop()).read_text()
        header = re.match(r"(\s*(#.*)?\n)*", script)[0]
        words = [word for line in re.findall(r"^#PBS (.*)", header, re.M) for word in shlex.split(line)] + arguments
        pairs = list(zip(words[::2], words[1::2], strict=True))
        options, resources = dict(pairs), dict(value.split("=", 1) for flag, value in pairs if flag == "-l")
        if options.get("-q", "workq") not in QUEUES:
            return fail(170, "qsub: Unknown queue")
        if not re.fullmatch(r"[\w.+-]{1,230}", options["-N"]):
            return fail(2, "qsub: illegal -N value")
        if len(self.live()) >= self.read("config")["limit"]:
            return fail(38, "qsub: would exceed queue generic's per-user limit")
        job_id = f"{len(self.jobs())}.pbshost"
        (self.home / "jobs" / f"{job_id}.sh").write_text(script)
        job = {"Job_Name": options["-N"], "Job_Owner": USER, "job_state": "Q", "Resource_List": resources}
        self.write(f"jobs/{job_id}", job | {"options": options, "workdir": os.getcwd(), "vanished": fault == "vanish"})
        if fault == "vanish":
            self.end(job_id, "dropped")
        elif not self.read("config").get("inert"):
            runner = [sys.executable, "-IS", __file__, self.home, "mom", job_id]
            subprocess.Popen(runner, env={}, start_new_session=True, stdin=-3, stdout=-3, stderr=-3)
        time.sleep(3 * (fault == "slow"))
        print({"banner": f"{job_id}\nYour allocation is 80% used", "silent": ""}.get(fault, job_id))
        return 0

    def mom(self, arguments, _):
        (job_id,) = arguments
        while self.read("config")["paused"] and self.read(f"jobs/{job_id}")["job_state"] == "Q":
            time.sleep(0.1)
        with self.changing(f"jobs/{job_id}") as job:
            if job["job_state"] != "Q":
                return 0
            job.update(job_state="R", comment="Job run at Sat Jan 02 at 13:27 on (pbshost:ncpus=1)")
        process = self.start(job_id, job)
        hours, minutes, seconds = map(int, job["Resource_List"]["walltime"].split(":"))
        deadline = time.time() + self.read("config").get("walltime_s", 3600 * hours + 60 * minutes + seconds)
        while process.poll() is None and time.time() < deadline and not (job := self.read(f"jobs/{job_id}")).get("by"):
            time.sleep(0.1)
        if (code := process.poll()) is not None:
            self.end(job_id, "failed" if code else "finished", Exit_status=code, substate=93 if code else 92)
            return 0
        for number in (signal.SIGTERM, signal.SIGKILL):
            subprocess.run(["pkill", f"-{number}", "--session", str(process.pid)])
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
        if job.get("by"):
            self.end(job_id, f"terminated by {job['by']}", Exit_status=271, substate=91)
        else:
            self.end(job_id, "exceeded resource walltime", Exit_status=-29, substate=93)
        return 0

    def start(self, job_id, job):
        hosts, options = self.read("config")["hosts"] or {"pbshost": []}, job["options"]
        given = list(hosts)[: int(job["Resource_List"]["select"].split(":")[0])]
        (nodefile := self.home / "jobs" / f"{job_id}.nodes").write_text("".join(f"{host}\n" for host in given))
        environment = {
            "HOME": str(self.home / "home"),
            "PATH": f"{self.home}/bin:/usr/local/bin:/usr/bin:/bin",
            "PBS_JOBID": job_id,
            "PBS_NODEFILE": str(nodefile),
            "PBS_O_WORKDIR": job["workdir"],
            "PBS_ENVIRONMENT": "PBS_BATCH",
            "OMP_NUM_THREADS": "64",
            **dict(item.split("=", 1) for item in options.get("-v", "").split(",") if item),
        }
        out = options.get("-o", f"{job['workdir']}/{job['Job_Name']}.o{job_id.split('.')[0]}")
        with open(out, "a") as stdout, open(options.get("-e", out), "a") as stderr:
            command = [
                *self.read("config").get("script_host", []),
                "env",
                "-C",
                environment["HOME"],
                "bash",
                self.home / "jobs" / f"{job_id}.sh",
            ]
            return subprocess.Popen(command, env=environment, stdout=stdout, stderr=stderr, start_new_session=True)

    def known(self):
        history = self.read("config")["history"]
        return {
            name: job
            for name, job in self.jobs().items()
            if not job["vanished"] and (history or job["job_state"] != "F")
        }

    def qstat(self, arguments, fault):
        if arguments[0] == "-Q":
            return 0 if set(arguments[1:]) <= set(QUEUES) else fail(170, f"qstat: Unknown queue {arguments[1]}")
        ids, known, listed, code = [word for word in arguments if word[0].isdigit()], self.known(), {}, 0
        for job_id in ids:
            if "-x" in arguments and not self.read("config")["history"]:
                fail(0, f"qstat: PBS is not configured to maintain job history {job_id}")
            elif job_id not in known:
                code = fail(153, f"qstat: Unknown Job Id {job_id}")
            elif known[job_id]["job_state"] == "F" and "-x" not in arguments:
                code = fail(35, f"qstat: {job_id} Job has finished, use -x or -H to obtain historical job information")
            elif not listed:  # Asked about several jobs in JSON, the real server printed only the first.
                listed[job_id] = known[job_id]
        answer = json.dumps({"pbs_version": "23.06.06", "pbs_server": "pbshost"} | ({"Jobs": listed} if listed else {}))
        print(answer[:-9] if fault == "garbage" else answer)
        return code

    def qselect(self, arguments, _):
        if "-x" in arguments and not self.read("config")["history"]:
            return fail(0, "qselect: PBS is not configured to maintain job history")
        for name, job in self.known().items():
            if job["Job_Name"] == arguments[-1] and (job["job_state"] != "F" or "-x" in arguments):
                print(name)
        return 0

    def qdel(self, arguments, _, by=USER):
        code = 0
        for job_id in arguments:
            if job_id not in self.known():
                code = fail(153, f"qdel: Unknown Job Id {job_id}")
                continue
            with self.changing(f"jobs/{job_id}") as job:
                if job["job_state"] == "F":
                    code = fail(35, f"qdel: Job has finished {job_id}")
                elif job["job_state"] == "R":
                    job["by"] = by
                else:
                    job.update(job_state="F", substate=91, comment="Not Running and terminated")
        return code

    def mpiexec(self, arguments, _):
        options = {}
        while arguments[0].startswith("-"):
            flag = arguments.pop(0).lstrip("-")
            options[flag] = flag in ("l", "line-buffer") or arguments.pop(0)
        hosts = (
            options["hosts"].split(",") if "hosts" in options else Path(os.environ["PBS_NODEFILE"]).read_text().split()
        )
        ranks = []
        for rank, host in enumerate(hosts[: int(options["np"])]):
            label = f" | sed -u 's/^/{host} {rank}: /'" * ("l" in options)
            command = shlex.join([*self.read("config")["hosts"].get(host, []), "env", "-C", os.getcwd(), *arguments])
            ranks.append(subprocess.Popen(command + label, shell=True))
        return max(rank.wait() for rank in ranks)

    def module(self, arguments, _):
        return 0


def fail(code, message):
    print(message, file=sys.stderr)
    return code


def main(home, command, *arguments):
    server = Server(home)
    with (server.home / "calls").open("a") as calls:
        print(command, sum(word.endswith(".pbshost") for word in arguments), file=calls)
    with server.changing("config") as config:
        fault = faults.pop(0) if (faults := config["faults"].get(command)) else None
    if fault == "down":
        return fail(255, f"{command}: cannot connect to server pbshost (errno=15010)")
    return getattr(server, command)(list(arguments), fault)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
