//! Reading a log: all of it, as it grows, in colour, and after its node has gone.

use nix::sys::signal::Signal;

use super::Busy;
use crate::browser::{Browser, ENTER};
use crate::support::*;
use crate::text;

/// The lines that the page holds, which must be numbers without a hole.
#[track_caller]
fn span(browser: &Browser) -> (u64, u64) {
    let all = browser
        .eval("[...document.querySelectorAll('.segment')].map((it) => it.textContent).join('')");
    let numbers: Vec<u64> = text(&all).lines().map(|it| it.parse().unwrap()).collect();
    assert!(numbers.windows(2).all(|it| it[0] + 1 == it[1]));
    numbers.first().copied().zip(numbers.last().copied()).unwrap_or_default()
}

#[test]
#[ignore = "needs Chromium: .ci/monitoring"]
fn a_user_follows_a_long_log_scrolls_to_its_start_searches_it_and_saves_it() {
    let busy = Busy::start("");
    let Busy { browser, admin, .. } = &busy;
    let id = busy
        .submit("-- sh -c 'seq 1 9; until [ -e {work}/go ]; do sleep 0.1; done; seq 10 150000'");
    busy.visit(&format!("applications/{id}"));
    until("its start is shown", || span(browser) == (1, 9));
    admin.write("go", "");
    until("it has been followed", || span(browser).1 == 150_000);
    until("its start is reached", || {
        browser.eval("document.querySelector('.log').scrollTop = 0");
        span(browser).0 == 1
    });
    browser.click("End");
    until("its end is shown", || span(browser).1 == 150_000);

    browser.fill("[name=sought]", &["77777", ENTER].concat());
    browser.await_text(".findings", "1 line found in the whole file");
    browser.click("77777");
    until("it has jumped there", || {
        span(browser).0 <= 77_777 && browser.texts(".log mark") == ["77777"]
    });
    browser.click("Download");
    let saved = std::fs::read_to_string(browser.saved("-stdout.log")).unwrap();
    assert!(
        saved == admin.run(&format!("logs {id} --raw")).ok() && saved.lines().count() == 150_000
    );
}

#[test]
#[ignore = "needs Chromium: .ci/monitoring"]
fn a_failed_run_opens_on_its_stderr_which_is_drawn_as_a_terminal_would() {
    let busy = Busy::start("");
    let Busy { browser, admin, .. } = &busy;
    admin.write("printed", "\x1b[1;31merror\x1b[0m <b>\r\n10%\r50%\r\x1b[K100%\na\u{202e}b\n");
    let id = busy.submit("--retries 1 -- sh -c 'echo fine; cat {work}/printed >&2; exit 3'");
    busy.await_end(&id);
    busy.visit(&format!("applications/{id}"));
    browser.await_text(".log", "error <b>\n100%\na\\u{202e}b");
    assert_eq!(browser.texts(".log .red.bold"), ["error"]);
    browser.click("stdout");
    browser.await_text(".tall .log", "fine");
    assert_eq!(browser.texts(".heading .choice a"), ["task 0 Failed", "task 0, run 2 Failed"]);
}

#[test]
#[ignore = "needs Chromium: .ci/monitoring"]
fn a_log_whose_start_is_rotated_away_says_so_and_is_read_from_the_log_store() {
    let store = tempfile::tempdir().unwrap();
    let busy = Busy::start(&format!(
        "[resourcemanager]\nlog_store = {:?}\n[nodemanager]\nlog_size = '256K'",
        store.path()
    ));
    let Busy { browser, admin, .. } = &busy;
    let id = busy.submit("-- seq 1 200000");
    busy.await_end(&id);
    for pid in admin.daemons("nodemanager") {
        signal(pid, Signal::SIGTERM);
        until("the node has gone", || !is_alive(pid));
    }
    busy.visit(&format!("applications/{id}"));
    until("its end is shown", || span(browser).1 == 200_000);
    browser.click("Start");
    browser.await_text(".gap", "of the log is no longer kept");
    browser.fill("[name=sought]", &["19999", ENTER].concat());
    browser.await_text(".findings", "10 lines found in what is kept of the file");
    browser.click("Download");
    let saved = std::fs::read_to_string(browser.saved("-stdout.log")).unwrap();
    assert!(saved.starts_with("[ryarn: "), "{saved:.200}");
    assert_eq!(saved.lines().last(), Some("200000"));
}
