//! Turns what a master asked for into the exact command and variables of a container.
//!
//! Invariant: of the daemon's own variables, a container gets only those named in `pass_env`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ryarn_common::protocol::Role;
use ryarn_common::{Labels, LaunchSpec, NodeId, Program, vars};
use ryarn_config::NodeConfig;
use ryarn_net::locator::Locator;

use super::places::Places;
use crate::accounts::Account;
use crate::confinement::{BindKind, Confinement, Root};
use crate::gpus::Inventory;
use crate::keeper::protocol::{CONTAINER_DIR, HOST_DIR, Launch};
use crate::layout::{Layout, SECRET_FILE, jail};
use crate::names::{HostsFile, REPLICAS_FILE, hostname};
use crate::prepare::{Provisions, RootProvision};
use crate::sandbox::Sandbox;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
const HADOOP_CONF_DIR: &str = "HADOOP_CONF_DIR";

pub(crate) struct Environment {
    layout: Layout,
    node: NodeId,
    rm: Locator,
    gpus: Inventory,
    own_account: Account,
    /// Those of the daemon's variables that containers get.
    passed: Labels,
    /// Where this program was when it started.
    program: Option<PathBuf>,
}

impl Environment {
    pub(crate) fn new(
        layout: Layout,
        node: NodeId,
        rm: Locator,
        config: &NodeConfig,
        gpus: Inventory,
    ) -> Self {
        let passed = config.pass_env.iter().filter_map(|name| {
            let value = std::env::var(name).ok().filter(|it| name != "PATH" || !it.is_empty());
            Some((name.clone(), value?))
        });
        let (own_account, program) = (Account::own(), std::env::current_exe().ok());
        Self { layout, node, rm, gpus, own_account, passed: passed.collect(), program }
    }

    /// What a job's own variables may replace. The host's paths mean nothing in a jail.
    fn base(&self, account: Option<&Account>, folder: &str, is_jailed: bool) -> Labels {
        let account = account.unwrap_or(&self.own_account);
        let home = account.home.as_deref().filter(|_| !is_jailed);
        let home = home.map_or(folder.into(), text);
        let mut env = Labels::from([("PATH".into(), DEFAULT_PATH.into()), ("HOME".into(), home)]);
        env.extend(["USER", "LOGNAME"].map(|it| (it.into(), account.name.clone())));
        let is_hosts = |name: &str, value: &str| name == "PATH" || value.starts_with('/');
        env.extend(
            self.passed
                .clone()
                .into_iter()
                .filter(|(name, value)| !(is_jailed && is_hosts(name, value))),
        );
        env.insert("TMPDIR".into(), folder.into());
        env
    }

    /// The same in an image, which gets nothing of the node's and only what a runtime adds.
    fn base_of_image(
        provision: &RootProvision,
        image: &ryarn_image::Config,
        sandbox: &Sandbox,
    ) -> Labels {
        let own_name = || nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into();
        let usual_home = if provision.root.user.uid == 0 { "/root" } else { "/" };
        let mut env = Labels::from([
            ("PATH".into(), DEFAULT_PATH.into()),
            ("HOME".into(), provision.home.clone().unwrap_or(usual_home.into())),
            (
                "HOSTNAME".into(),
                sandbox.own_address.as_ref().map_or_else(own_name, |_| hostname(sandbox)),
            ),
        ]);
        env.extend(image.env.clone());
        env
    }

    pub(crate) fn launch(
        &self,
        mut sandbox: Arc<Sandbox>,
        alloc: Option<&Sandbox>,
        spec: LaunchSpec,
        provisions: Provisions,
    ) -> Launch {
        let Provisions { account, root, mut view, has_secret, secrets, network, spill_dirs } =
            provisions;
        let (id, layout) = (sandbox.container(), &self.layout);
        let mut places = Places::new(root.as_ref().map(|it| it.is_as_on_host));
        let folder = places.own(sandbox.home(layout), jail::FOLDER);
        let mut env = match root.as_deref() {
            Some(it @ RootProvision { image: Some(image), is_as_on_host: false, .. }) => {
                Self::base_of_image(it, image, &sandbox)
            }
            _ => self.base(account.as_ref(), &folder, root.is_some()),
        };
        if let Some(RootProvision { image: Some(image), is_as_on_host: true, .. }) = root.as_deref()
        {
            env.extend(image.env.clone());
            // The launcher finds the site's name services there.
            if let Some(conf) = self.passed.get(HADOOP_CONF_DIR).filter(|it| Path::new(it).is_dir())
            {
                env.insert(HADOOP_CONF_DIR.into(), places.add(conf.into(), conf, BindKind::Given));
            }
        }
        let mounted = view.as_ref().and_then(|it| it.program.as_ref()).map(|it| it.1.as_path());
        let own_folder = mounted.or(self.program.as_deref()).and_then(Path::parent);
        if let Some(folder) = root.as_ref().map(|_| Path::new(jail::PROGRAMS)).or(own_folder) {
            env.entry("PATH".into()).and_modify(|path| add_to_list(path, &text(folder)));
        }
        env.extend(spec.env);
        for (volume, data) in sandbox.volumes(layout) {
            let path = volume.path.clone().unwrap_or(format!("{}/{}", jail::VOLUMES, volume.name));
            env.insert(volume.variable(), places.add(data, &path, BindKind::Volume));
        }
        let secrets = secrets.map(|folder| match &mut view {
            // It may lie in a folder that the view covers.
            Some(view) => text(&view.secrets.insert((folder, layout.stage())).1),
            None => places.add(folder, jail::SECRETS, BindKind::Given),
        });
        let names = places.add(layout.names(), jail::NAMES, BindKind::Given);
        let spill_dirs =
            spill_dirs.into_iter().map(|it| places.own(it, "")).reduce(|a, b| a + "," + &b);

        let is_in_image = root.as_ref().is_some_and(|it| it.image.is_some());
        let gpus = self.gpus.access(alloc.unwrap_or(&sandbox), is_in_image);
        for library in &gpus.libraries {
            let place = Path::new(jail::DRIVER).join(library.file_name().unwrap_or_default());
            places.add(library.clone(), &text(&place), BindKind::Given);
        }
        if !gpus.libraries.is_empty() {
            add_to_list(env.entry(LIBRARY_PATH.into()).or_default(), jail::DRIVER);
        }
        let resourcemanagers =
            || self.rm.targets().into_iter().map(|it| it.address).collect::<Vec<_>>().join(",");
        let task = sandbox.task.as_ref();
        let covered = view.iter().flat_map(|it| &it.covers).map(|it| text(&it.1));
        let facts = [
            (vars::PRIVATE_DIRS, covered.reduce(|a, b| a + ":" + &b)),
            (vars::APPLICATION_ID, Some(id.application().to_string())),
            (vars::CONTAINER_ID, Some(id.to_string())),
            (vars::NODE, Some(self.node.to_string())),
            (vars::HOST, Some(sandbox.address().into())),
            (vars::USER, Some(sandbox.allocation.user.clone())),
            (CONTAINER_DIR, Some(folder.clone())),
            (HOST_DIR, root.is_some().then(|| text(&sandbox.home(layout)))),
            (vars::TASK_INDEX, task.map(|it| it.key.index.to_string())),
            (vars::TASK_ATTEMPT, task.map(|it| it.attempt.to_string())),
            (vars::RM, (sandbox.allocation.role() == Role::Master).then(resourcemanagers)),
            (vars::SECRET_FILE, has_secret.then(|| format!("{folder}/{SECRET_FILE}"))),
            (vars::SECRETS_DIR, secrets),
            (vars::NAMES_FILE, Some(format!("{names}/{REPLICAS_FILE}"))),
            (
                vars::KEPT_DIR,
                sandbox
                    .keeps_files
                    .then(|| places.own(layout.kept_by(id.application()), jail::KEPT)),
            ),
            (vars::SPILL_DIRS, spill_dirs),
            (vars::ALLOC_DIR, alloc.map(|it| places.own(layout.folder(it.folder), jail::ALLOC))),
        ];
        env.extend(
            facts
                .into_iter()
                .chain(gpus.variables)
                .filter_map(|(name, value)| Some((name.to_owned(), value?))),
        );

        places.choose(spec.mounts);
        // An image with no folder of its own starts among the shipped files, if there are any.
        let image = root.as_ref().filter(|it| !it.is_as_on_host).and_then(|it| it.image.as_ref());
        let start = image.and_then(|it| match it.folder.as_deref() {
            Some(folder) if folder != "/" => Some(Path::new("/").join(folder)),
            _ => sandbox.shipped_files().next().is_none().then(|| "/".into()),
        });
        let root = root.map(|it| Root {
            binds: places.into_binds(),
            folder_to_make: start.clone(),
            hosts: Path::new(jail::NAMES).join(HostsFile::of(&sandbox).name()),
            hostname: sandbox.own_address.as_ref().map(|_| hostname(&sandbox)),
            has_gpus: gpus.has_gpus,
            gpu_files: gpus.files,
            own_program: self.own_program().into(),
            ..it.root
        });
        let is_own_program = !matches!(spec.program, Program::Command(_));
        let folder = root.is_some().then(|| folder.into());
        let confinement = (account.is_some() || root.is_some() || view.is_some()).then(|| {
            Box::new(Confinement {
                account,
                root,
                view: view.map(|it| *it),
                network,
                is_own_program,
            })
        });
        let (program, name) = match spec.program {
            Program::Command(name) => (name.clone(), name),
            _ => (self.own_program(), "ryarn".to_owned()),
        };
        let args = [name].into_iter().chain(spec.args).collect();
        // An alloc's fixed ports are for its tenants to take.
        let ports = if matches!(sandbox.allocation.role(), Role::Alloc(_)) {
            Default::default()
        } else {
            spec.ports
        };
        let chdir = spec.chdir.map(PathBuf::from).or(start);
        if chdir.is_some()
            && let Some(harvest) = &mut Arc::make_mut(&mut sandbox).harvest
        {
            harvest.start.clone_from(&chdir);
        }
        Launch {
            sandbox,
            program,
            args,
            env,
            folder,
            chdir,
            ports,
            confinement,
            closed_devices: gpus.closed,
        }
    }

    /// By its real path, which gives the process its name, unless that is another file by now.
    fn own_program(&self) -> String {
        let running = format!("/proc/{}/exe", std::process::id());
        let file = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        let unchanged = self.program.as_ref().filter(|it| file(it) == file(running.as_ref()));
        unchanged.and_then(|it| it.to_str()).map_or(running.clone(), str::to_owned)
    }
}

/// Last, so that what it holds is found and nothing else changes.
fn add_to_list(path: &mut String, folder: &str) {
    if path.split(':').all(|it| it != folder) {
        *path = format!("{path}:{folder}").trim_start_matches(':').into();
    }
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
