//! The time zone of a schedule.

use std::env;
use std::path::Path;

use hm_client::control::ZoneStatus;
use jiff::Timestamp;
use jiff::tz::TimeZone;

const SYSTEM_FILE: &str = "/etc/localtime";
/// Two zones are compared from the start of 2026 to that of 2100. The span does not depend on the
/// wall clock, or nodes that were started on different days would differ.
const COMPARED: [Timestamp; 2] =
    [Timestamp::constant(1_767_225_600, 0), Timestamp::constant(4_102_444_800, 0)];

#[derive(Clone, Debug)]
pub struct Zone {
    pub(super) name: String,
    pub(super) rules: TimeZone,
}

impl Zone {
    /// The one that `TZ` or else `/etc/localtime` names, and UTC if there is neither. One that is
    /// named but unknown is refused, where the C library would take UTC in silence.
    pub fn system() -> Result<Self, String> {
        let variable = env::var_os("TZ").map(|name| name.to_string_lossy().into_owned());
        let rules = match (TimeZone::try_system(), &variable) {
            (Ok(rules), _) if !rules.is_unknown() => rules,
            (_, Some(name)) => {
                return Err(format!(
                    "TZ is {name:?}, which is not a time zone that this machine knows; give a name \
                     such as Europe/Berlin, or install the zone's file"
                ));
            }
            (_, None) if Path::new(SYSTEM_FILE).symlink_metadata().is_ok() => {
                return Err(format!(
                    "{SYSTEM_FILE} is not a time zone that can be read; mend it, or set TZ to a \
                     name such as Europe/Berlin"
                ));
            }
            (_, None) => TimeZone::UTC,
        };
        let name = rules.iana_name().map(str::to_owned).or(variable).unwrap_or_else(|| {
            format!("{} from {SYSTEM_FILE}", rules.to_offset_info(Timestamp::now()).abbreviation())
        });
        Ok(Self { name, rules })
    }

    pub fn status(&self) -> ZoneStatus {
        let [start, end] = COMPARED;
        let changes = self.rules.following(start).take_while(|change| change.timestamp() < end);
        let mut offsets = vec![(start, self.rules.to_offset(start))];
        offsets.extend(changes.map(|change| (change.timestamp(), change.offset())));
        // A change of the abbreviation alone moves no run.
        offsets.dedup_by_key(|(_, offset)| *offset);
        let mut digest = crc32fast::Hasher::new();
        for (from, offset) in offsets {
            digest.update(&from.as_second().to_le_bytes());
            digest.update(&offset.seconds().to_le_bytes());
        }
        ZoneStatus { name: self.name.clone(), rules: digest.finalize() }
    }
}
