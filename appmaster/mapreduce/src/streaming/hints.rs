//! Recognises the usual slips behind a failed script.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use ryarn_appmaster::ExitStatus;

use super::Command;

const KILLED: ExitStatus = ExitStatus(128 + nix::libc::SIGKILL);
/// What a shell exits with when it cannot parse a script.
const SYNTAX_ERROR: ExitStatus = ExitStatus(2);

pub(super) fn for_failure(
    command: &Command,
    folder: &Path,
    status: ExitStatus,
    stderr: &str,
) -> Option<String> {
    let words = command.words();
    let never_ran = [ExitStatus::CANNOT_RUN, ExitStatus::NOT_FOUND].contains(&status);
    let of_file = |(at, name): (usize, &&str)| {
        let path = folder.join(name);
        let mode = path.metadata().ok().filter(|it| it.is_file())?.permissions().mode();
        let mut start = Vec::new();
        std::fs::File::open(&path).ok()?.take(4096).read_to_end(&mut start).ok()?;
        let is_program = at == 0 || words[at - 1].ends_with(['|', ';', '&']);
        let has_crlf = !start.contains(&0) && start.windows(2).any(|it| it == b"\r\n");
        if is_program && never_ran && mode & 0o111 == 0 {
            Some(format!("{name} has no run bit (it is not executable); run `chmod +x {name}`"))
        } else if has_crlf
            && (never_ran || status == SYNTAX_ERROR && stderr.contains("yntax error"))
        {
            Some(format!(
                "{name} has Windows line ends (CRLF); save it with LF, or run `dos2unix {name}`"
            ))
        } else if is_program && start.starts_with(b"\xef\xbb\xbf#!") {
            Some(format!("{name} has a byte order mark before its #! line; save it without one"))
        } else if is_program
            && status == ExitStatus::NOT_FOUND
            && stderr.lines().count() <= 1
            && start.starts_with(b"#!")
        {
            Some(format!("check that the node has the program on the #! line of {name}"))
        } else {
            None
        }
    };
    words.iter().enumerate().find_map(of_file).or_else(|| {
        let wants_shell = words.iter().any(|it| ["|", "<", ">", "&&", "||"].contains(it));
        let hint = if matches!(command, Command::Hadoop(_)) && wants_shell {
            "as in Hadoop, -mapper and -reducer have no shell; write them with two dashes to get one"
        } else if stderr.contains("ModuleNotFoundError") || stderr.contains("ImportError") {
            "install the module on every node, or ship it with --file or --archive"
        } else if status == ExitStatus::NOT_FOUND || stderr.contains("No such file") {
            "a task starts in a folder of its own; ship your scripts and their files with --file"
        } else if status == ExitStatus(1) && stderr.is_empty() && words.contains(&"grep") {
            "grep fails when it finds nothing; write `{ grep x || [ $? = 1 ]; }`"
        } else if status == KILLED {
            "it may have passed the task's memory limit; raise --memory"
        } else {
            return None;
        };
        Some(hint.into())
    })
}
