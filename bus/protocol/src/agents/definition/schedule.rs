//! The schedule on which the bus prompts an agent to work.

use crate::{Timestamp, shorten};

const MAX_CRON_BYTES: usize = 64;

checked_string! {
    /// A cron expression with five fields, in UTC.
    Cron,
    |text| {
        let fields: Vec<_> = text.split_whitespace().collect();
        let expression = fields.join(" ");
        if let Err(problem) = check_cron(&expression, fields.len()) {
            let quoted = shorten(&expression, 70);
            return Err(format!("{quoted:?} is not a schedule ({problem}); write one such as '0 9 * * MON'"));
        }
        Ok(expression.into())
    }
}

fn check_cron(expression: &str, field_count: usize) -> Result<(), String> {
    if field_count != 5 || expression.len() > MAX_CRON_BYTES {
        return Err(format!("it takes five fields, in up to {MAX_CRON_BYTES} characters"));
    }
    expression.parse::<croner::Cron>().map_err(|error| error.to_string())?;
    Ok(())
}

impl Cron {
    /// When it next fires after `time`, if it ever does.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let cron: croner::Cron = self.0.parse().ok()?;
        let include_time_itself = false;
        cron.find_next_occurrence(&time, include_time_itself).ok()
    }
}

string_enum! {
    /// What an agent is asked to do when its schedule fires and it has no tasks: propose work, do nothing, or observe
    /// and report.
    #[derive(Default)]
    IdleBehavior {
        #[default]
        Propose = "propose",
        Noop = "noop",
        Observe = "observe",
    }
}
