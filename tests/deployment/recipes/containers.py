"""Build images with buildah, and run them in namespaces of their own. It needs root, but no registry."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.lab.basics import program, unavailable, wait_for
from tests.lab.environments import cached

SERVICE_USER = "42424:42424"
VENV = "var/lib/kolla/venv"
# The stand-in for a site's image. Kolla's and OpenStack-Helm's have the same parts.
SITE_IMAGE = f"""
FROM debian
COPY . /
ENV PATH=/{VENV}/bin:/usr/local/bin:/usr/sbin:/usr/bin
USER {SERVICE_USER}
HEALTHCHECK CMD ["true"]
ENTRYPOINT ["dumb-init", "--single-child", "--"]
CMD ["site_start"]
"""


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
    return done.stdout


class Images:
    def __init__(self, folder):
        if os.geteuid():
            unavailable("building and running images needs root")
        self.folder = folder
        driver = "overlay" if "overlay" in Path("/proc/filesystems").read_text() else "vfs"
        storage = ["--root", folder / "storage", "--runroot", folder / "run", "--storage-driver", driver]
        self._buildah = [program("buildah", "buildah"), *storage]
        debootstrap = [program("debootstrap", "debootstrap"), "--variant=minbase"]
        debootstrap.append("--include=python3-venv,dumb-init,procps,iproute2")
        self._debian = cached("bookworm", "sh", lambda root: run(*debootstrap, "bookworm", root))
        self.build("debian", self._debian, self._containerfile("FROM scratch\nCOPY . /\n"))

    def _containerfile(self, text):
        (path := self.folder / "Containerfile").write_text(text)
        return path

    def buildah(self, *arguments):
        return run(*self._buildah, *arguments).strip()

    def build(self, name, context, containerfile, *flags, **arguments):
        flags += tuple(f"--build-arg={key}={value}" for key, value in arguments.items())
        options = ["--isolation=chroot", "--format=docker", "--pull-never", "--disable-compression"]
        self.buildah("build", *options, *flags, "-f", containerfile, "-t", name, context)
        return name

    def of_a_site(self, service, env):
        """An image with the packages of a lab environment, which must be for Debian's version of Python."""
        context = self.folder / f"{service}-context"
        python = f"python{sys.version_info[0]}.{sys.version_info[1]}"
        if not (self._debian / "usr/bin" / python).exists():
            unavailable(f"the images have another Python than {python}")
        shutil.copytree(env / "lib", context / VENV / "lib", copy_function=shutil.copy)
        (pip,) = self._debian.glob("usr/share/python-wheels/pip-*.whl")
        shutil.unpack_archive(pip, context / VENV / "lib" / python / "site-packages", "zip")
        (context / VENV / "pyvenv.cfg").write_text("home = /usr/bin\ninclude-system-site-packages = true\n")
        (folder := context / VENV / "bin").mkdir()
        for name in ("python", "python3"):
            (folder / name).symlink_to("/usr/bin/python3")
        script = (env / f"bin/{service}-scheduler").read_text().partition("\n")[2]
        (folder / f"{service}-scheduler").write_text(f"#!/{VENV}/bin/python\n{script}")
        (folder / f"{service}-scheduler").chmod(0o755)
        self.build(f"site-{service}", context, self._containerfile(SITE_IMAGE))
        shutil.rmtree(context)
        return f"site-{service}"

    def close(self):
        self.buildah("rm", "--all")
        self.buildah("rmi", "--all", "--force")

    def config(self, image):
        return json.loads(self.buildah("inspect", "--type=image", image))["Docker"]["config"]

    def root_of(self, image):
        return Path(self.buildah("mount", self.buildah("from", "--pull-never", image)))


class Container:
    """One image's files, started as a container engine would: as process 1, on the host's network."""

    def __init__(self, images, image):
        self.root, self.config = images.root_of(image), images.config(image)

    def _as_its_user(self, command, user):
        variables = ["env", "-i", *self.config["Env"], "HOME=/tmp"]
        return ["chroot", f"--userspec={user or self.config['User']}", self.root, *variables, *command]

    def path(self, inside):
        """Its links are followed within the image, as /var/lock's is."""
        return self.root / run("chroot", self.root, "realpath", "--canonicalize-missing", inside).strip()[1:]

    def write(self, path, text, mode=0o644):
        (target := self.path(path)).parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)
        target.chmod(mode)

    def argv(self, command, writable=(), read_only=False, user=None):
        root = shlex.quote(str(self.root))
        steps = [f"mount --bind {root} {root}", f"mount -t proc proc {root}/proc"]
        steps.append(f"mount --rbind /dev {root}/dev && mount -t tmpfs tmpfs {root}/dev/shm")
        for path in writable:
            (folder := self.path(path)).mkdir(parents=True, exist_ok=True)
            folder.chmod(0o1777)
            steps.append(f"mount --bind {shlex.quote(str(folder))} {shlex.quote(str(folder))}")
        steps += [f"mount -o remount,bind,ro {root}"] * read_only
        steps.append(f"exec {shlex.join(map(str, self._as_its_user(command, user)))}")
        return ["unshare", "--mount", "--pid", "--kill-child", "sh", "-ec", " && ".join(steps)]

    def execute(self, process, *command, user=None):
        """Run a command in the started container, as a health check does. Return its result."""
        enter = ["nsenter", "--mount", "--pid", "--target", first_process(process)]
        argv = [*enter, *self._as_its_user(command, user)]
        return subprocess.run(list(map(str, argv)), capture_output=True, text=True, timeout=120)


def first_process(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    return int(wait_for("the container's first process", children.read_text))
