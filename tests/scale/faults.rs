//! What it asks of the API server, and how it takes what a cluster does.

use std::time::Duration;

use elasticbuf_harness::wait_until;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::api_server::{EVENT, Fault, GET, RESIZE, State, TRY_RESIZE};
use crate::{Scene, TO_4GI};

#[test]
fn it_sets_the_request_and_the_limit_and_says_why_in_an_event() {
    let scene = Scene::new();
    let scale = scene.start(TO_4GI);
    scale.wait_for_log("the kernel enforces a limit of 4Gi");
    let state = scene.api.state();
    let resources = json!({ "requests": { "memory": "4Gi" }, "limits": { "memory": "4Gi" } });
    assert_eq!(state.pod["spec"]["containers"][0]["resources"], resources);
    let [event] = state.requests(EVENT)[..] else { panic!("there must be one event") };
    assert_eq!(event.body["message"], "raising the memory limit from 128Mi to 4Gi: --min is 4Gi");
    assert_eq!(event.body["involvedObject"]["uid"], "first");
    scale.stop();
}

#[test]
fn a_dry_run_changes_nothing_and_needs_no_right_to() {
    let scene = Scene::new();
    scene.api.state().faults.push((TRY_RESIZE, Fault::Status(403, "cannot patch resource")));
    let scale = scene.start(&format!("{TO_4GI} --dry-run"));
    scale.wait_for_log("dry run: raising the memory limit from 128Mi to 4Gi");
    scene.wait_for_two_reads();
    assert_eq!(scale.log().matches("raising").count(), 1);
    assert!(scene.api.state().requests.iter().all(|it| [GET, TRY_RESIZE].contains(&&*it.line)));
}

#[test]
fn it_outlasts_an_api_server_that_is_away_or_throttles() {
    let scene = Scene::new();
    scene.api.state().faults = vec![
        (GET, Fault::HangUp),
        (TRY_RESIZE, Fault::Status(503, "etcd is down")),
        (RESIZE, Fault::Throttle(6)),
        (EVENT, Fault::Status(403, "cannot create resource")),
    ];
    let scale = scene.start(TO_4GI);
    scale.wait_for_log("the kernel enforces a limit of 4Gi");
    for text in
        ["could not reach the API server", "etcd is down", "429", "\"create\" on \"events\""]
    {
        scale.wait_for_log(text);
    }
    let requests = &scene.api.state().requests;
    let throttled = requests.iter().position(|request| request.line == RESIZE).unwrap();
    assert!(requests[throttled + 1].at - requests[throttled].at >= Duration::from_secs(6));
}

#[test]
fn a_conflict_is_tried_again_and_a_lost_answer_is_not_taken_for_someone_elses_change() {
    let scene = Scene::new();
    scene.api.state().faults =
        vec![(RESIZE, Fault::Change(State::touch)), (RESIZE, Fault::LoseAnswer)];
    let scale = scene.start(TO_4GI);
    scale.wait_for_log("the kernel enforces a limit of 4Gi");
    scene.wait_for_two_reads();
    assert_eq!(scene.api.state().asked(), ["4Gi", "4Gi"]);
    assert_eq!(scene.api.state().requests(EVENT)[0].body["reason"], "MemoryRaised");
    assert!(!scale.log().contains("--hold-off"));
}

#[test]
fn past_a_quota_it_takes_a_part() {
    let scene = Scene::new();
    scene.api.state().faults.push((RESIZE, Fault::Status(403, "exceeded quota: memory")));
    let _scale = scene.start(TO_4GI);
    scene.wait_for_limit("2112Mi");
    let state = scene.api.state();
    let event = &state.requests(EVENT)[0].body;
    assert_eq!([&event["type"], &event["reason"]], ["Warning", "ResizeRefused"]);
    assert!(event["message"].as_str().unwrap().ends_with("exceeded quota: memory"));
}

#[test]
fn it_takes_back_half_of_an_infeasible_raise_that_it_finds_at_its_start() {
    let scene = Scene::new();
    let mut state = scene.api.state();
    state.pod["spec"]["containers"][0]["resources"] = json!({ "limits": { "memory": "4Gi" } });
    state.pod["status"]["conditions"] = json!([
        { "type": "PodResizePending", "status": "True", "reason": "Infeasible", "message": "too big" }
    ]);
    drop(state);
    scene.start(TO_4GI).wait_for_log("from 4Gi to 2112Mi: the node has no room for more (too big)");
}

#[test]
fn it_does_not_undo_someone_elses_resize_until_the_hold_off_is_over() {
    let scene = Scene::new();
    let by_hand = |state: &mut State| state.resize_by_hand("1Gi", Timestamp::now());
    scene.api.state().faults.push((RESIZE, Fault::Change(by_hand)));
    for _run in ["the one that saw it", "the next"] {
        let scale = scene.start(TO_4GI);
        scale.wait_for_log("kubectl-patch set the memory limit to 1Gi, so it stays until 1h after");
        scene.wait_for_two_reads();
        assert_eq!(scene.api.state().limit(), "1Gi");
    }
    scene.api.state().resize_by_hand("1Gi", Timestamp::now() - SignedDuration::from_mins(61));
    let _scale = scene.start(TO_4GI);
    scene.wait_for_limit("4Gi");
}

#[test]
fn it_follows_a_pod_that_is_deleted_and_made_anew() {
    let scene = Scene::new();
    let scale = scene.start(TO_4GI);
    scale.wait_for_log("the kernel enforces a limit of 4Gi");
    let mut state = scene.api.state();
    state.faults.push((GET, Fault::Status(404, "pods \"db-0\" not found")));
    state.pod["metadata"]["uid"] = "second".into();
    state.set_limit("256Mi");
    drop(state);
    wait_until("a second resize", || scene.api.state().asked() == ["4Gi", "4Gi"]);
}

#[test]
fn what_cannot_work_fails_at_the_start_with_the_cause_and_the_remedy() {
    type Spoil = fn(&mut State);
    let cases: [(Spoil, &[&str]); 6] = [
        (
            |state| state.faults.push((GET, Fault::Status(403, "cannot get resource \"pods\""))),
            &["could not get pods/db-0 in shop", "allows \"get\" on \"pods\""],
        ),
        (
            |state| state.faults.push((TRY_RESIZE, Fault::Status(403, "cannot patch resource"))),
            &["allows \"patch\" on \"pods/resize\""],
        ),
        (
            |state| state.faults.push((TRY_RESIZE, Fault::Status(404, "no such resource"))),
            &["needs Kubernetes 1.34 or later"],
        ),
        (
            |state| state.pod["spec"]["containers"][0]["name"] = "postgres".into(),
            &["container \"db\" is not in the pod", "one of: postgres."],
        ),
        (
            |state| state.pod["spec"]["containers"][0]["resources"] = json!({}),
            &["has no memory limit", "resources.limits.memory"],
        ),
        (
            |state| {
                state.pod["spec"]["containers"][0]["resizePolicy"] =
                    json!([{ "resourceName": "memory", "restartPolicy": "RestartContainer" }]);
            },
            &["would be restarted", "NotRequired"],
        ),
    ];
    for (spoil, says) in cases {
        let scene = Scene::new();
        spoil(&mut scene.api.state());
        scene.start(TO_4GI).assert_exits(1, says);
        assert!(scene.api.state().asked().is_empty());
    }
}

#[test]
fn bad_options_are_named() {
    let scene = Scene::new();
    for (options, says) in [
        ("--min=2Gi --max=1GB", "--min 2Gi is above --max 1Gi"),
        ("--min=512 --max=1Gi", "a number without a unit counts bytes"),
        ("--min=512m --max=1Gi", "a size such as 2Gi or 512MB"),
        ("--min=2Mi --max=1Gi", "less than 64Mi"),
        ("--min=1Gi --max=max", "such as 8Gi"),
        ("--min=1Gi --max=2Gi --delay=5m", "30s or 5min"),
        ("--min=1Gi --max=2Gi --pod=pod/db-0", "as in db-0"),
    ] {
        scene.start(options).assert_exits(2, &[says]);
    }
    assert!(scene.api.state().requests.is_empty());
}
