//! What `scale` reads from a pod, and the patch and the Event that it writes.

use std::time::Duration;

use elasticbuf_core::sizing::parse_limit;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::MANAGER;
use super::policy::{Limits, Pending};
use crate::error::{Error, Result, SqlState};

const MI: u64 = 1 << 20;

/// A pod, for the sake of one container.
pub struct Pod {
    object: Value,
    container: String,
    pub limits: Limits,
    request_is_limit: bool,
}

impl Pod {
    /// Fails if the container's memory cannot be resized in place.
    pub fn read(object: Value, container: &str) -> Result<Self> {
        let unfit = |how: &str| {
            let message = format!("container \"{container}\" {how}");
            Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
        };
        let containers = &object["spec"]["containers"];
        let spec = find(containers, "name", container);
        if spec.is_null() {
            let names: Vec<_> = items(containers).filter_map(|it| it["name"].as_str()).collect();
            let hint = format!("Give --container one of: {}.", names.join(", "));
            return Err(unfit("is not in the pod").with_hint(hint));
        }
        let Some(asked) = memory(spec, "limits") else {
            return Err(unfit("has no memory limit").with_hint(
                "Give it resources.limits.memory. Adding one could change the pod's QoS class, so \
                 the pod must be made anew.",
            ));
        };
        let policy = find(&spec["resizePolicy"], "resourceName", "memory");
        if policy["restartPolicy"] == "RestartContainer" {
            return Err(unfit("would be restarted by a resize")
                .with_hint("Set its resizePolicy for memory to NotRequired."));
        }

        let status = find(&object["status"]["containerStatuses"], "name", container);
        let is_running = status["state"]["running"].is_object()
            && object["metadata"]["deletionTimestamp"].is_null();
        let pending = match condition(&object, "PodResizePending")["reason"].as_str() {
            Some("Deferred") => Some(Pending::Deferred),
            Some("Infeasible") => Some(Pending::Infeasible),
            _ => None,
        };
        let enforced = memory(status, "limits").filter(|_| is_running);
        Ok(Self {
            limits: Limits { asked, enforced, pending },
            request_is_limit: memory(spec, "requests") == Some(asked),
            container: container.to_owned(),
            object,
        })
    }

    /// Differs in a later pod of the same name.
    pub fn uid(&self) -> &Value {
        &self.object["metadata"]["uid"]
    }

    /// The kubelet's words on why the resize is not done.
    pub fn obstacle(&self) -> Option<&str> {
        let mut kinds = ["PodResizePending", "PodResizeInProgress"].into_iter();
        kinds.find_map(|kind| condition(&self.object, kind)["message"].as_str())
    }

    /// Who set the present limit by a resize, and how long ago, unless `scale` did.
    pub fn resized_by_other(&self, now: Timestamp) -> Option<(&str, Duration)> {
        let key = format!("k:{}", json!({ "name": self.container }));
        let sets_limit = |entry: &&Value| {
            let container = &entry["fieldsV1"]["f:spec"]["f:containers"][&key];
            container["f:resources"]["f:limits"]["f:memory"].is_object()
        };
        let entry = items(&self.object["metadata"]["managedFields"])
            .filter(sets_limit)
            .find(|entry| entry["subresource"] == "resize" && entry["manager"] != MANAGER)?;
        let age = now.duration_since(entry["time"].as_str()?.parse().ok()?);
        Some((entry["manager"].as_str()?, age.try_into().unwrap_or_default()))
    }

    /// A strategic merge patch, which fails if the pod has changed since it was read.
    pub fn patch(&self, limit: u64) -> Value {
        // To make the two equal could turn a Burstable pod into a Guaranteed one.
        let request = if self.request_is_limit { limit } else { limit - MI };
        let resources = json!({
            "requests": { "memory": quantity(request) },
            "limits": { "memory": quantity(limit) },
        });
        json!({
            "metadata": { "resourceVersion": self.object["metadata"]["resourceVersion"] },
            "spec": { "containers": [{ "name": self.container, "resources": resources }] },
        })
    }

    /// `kind` is `Normal` or `Warning`.
    pub fn event(&self, kind: &str, reason: &str, message: &str, now: Timestamp) -> Value {
        let (metadata, now) = (&self.object["metadata"], format!("{now:.0}"));
        json!({
            "metadata": { "generateName": format!("{MANAGER}-") },
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": metadata["namespace"],
                "name": metadata["name"],
                "uid": metadata["uid"],
                "fieldPath": format!("spec.containers{{{}}}", self.container),
            },
            "type": kind,
            "reason": reason,
            "message": message,
            "source": { "component": MANAGER },
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        })
    }
}

/// Exactly, as Kubernetes writes it: `1536Mi`.
pub fn quantity(bytes: u64) -> String {
    let units = [("Gi", 1 << 30), ("Mi", MI), ("G", 1_000_000_000), ("M", 1_000_000)];
    let unit = units.into_iter().find(|(_, unit)| bytes.is_multiple_of(*unit));
    unit.map_or(bytes.to_string(), |(name, unit)| format!("{}{name}", bytes / unit))
}

/// A container's `limits` or `requests` of memory, in bytes. Zero means none.
fn memory(container: &Value, kind: &str) -> Option<u64> {
    let text = container["resources"][kind]["memory"].as_str()?;
    // The API server writes 1.2Gi, which is no whole number of bytes, in thousandths.
    match text.strip_suffix('m') {
        Some(thousandths) => Some(thousandths.parse::<u64>().ok()?.div_ceil(1000)),
        None => parse_limit(text).ok()?,
    }
}

/// Null unless it holds, and is about the present spec.
fn condition<'a>(pod: &'a Value, kind: &str) -> &'a Value {
    let condition = find(&pod["status"]["conditions"], "type", kind);
    let observed = condition["observedGeneration"].as_u64();
    let is_old = observed.is_some() && observed < pod["metadata"]["generation"].as_u64();
    if condition["status"] == "True" && !is_old { condition } else { &Value::Null }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Null if the list has no such item.
fn find<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    items(list).find(|item| item[key] == value).unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(request: &str, limit: &str) -> Value {
        let resources = json!({ "requests": { "memory": request }, "limits": { "memory": limit } });
        let db = json!({ "name": "db", "resources": resources, "state": { "running": {} } });
        json!({
            "metadata": { "generation": 3 },
            "spec": { "containers": [{ "name": "other" }, db] },
            "status": { "containerStatuses": [db] },
        })
    }

    #[test]
    fn a_limit_reads_in_each_form_that_the_api_server_writes() {
        for (text, bytes) in [
            ("1536Mi", 3 << 29),
            ("2G", 2_000_000_000),
            ("129e6", 129_000_000),
            ("1000001Ki", 1_000_001 << 10),
            ("1288490188800m", 1_288_490_189),
        ] {
            let limits = Pod::read(object(text, text), "db").unwrap().limits;
            assert_eq!(limits, Limits { asked: bytes, enforced: Some(bytes), pending: None });
            assert_eq!(parse_limit(&quantity(bytes)), Ok(Some(bytes)));
        }
    }

    #[test]
    fn a_request_equals_the_limit_only_if_it_did_before() {
        for (before, after) in [("1Gi", "2Gi"), ("512Mi", "2047Mi"), ("0", "2047Mi")] {
            let patch = Pod::read(object(before, "1Gi"), "db").unwrap().patch(2 << 30);
            assert_eq!(
                patch["spec"]["containers"][0]["resources"],
                json!({ "requests": { "memory": after }, "limits": { "memory": "2Gi" } })
            );
        }
    }

    #[test]
    fn a_condition_about_an_earlier_spec_is_ignored() {
        for (observed, pending) in [(2, None), (3, Some(Pending::Infeasible))] {
            let mut object = object("1Gi", "1Gi");
            object["status"]["conditions"] = json!([{
                "type": "PodResizePending",
                "status": "True",
                "reason": "Infeasible",
                "observedGeneration": observed,
            }]);
            assert_eq!(Pod::read(object, "db").unwrap().limits.pending, pending);
        }
    }
}
