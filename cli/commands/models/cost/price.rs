//! `crewbus price`: edits the table from which the bus works out the cost of tokens.

use anyhow::Result;
use crewbus_protocol::{
    Label,
    usage::{Price, PriceTable, SetPrices, ShowPrices},
};

use super::parse_usd;
use crate::{
    output::{sanitize_line, table},
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum PriceCommand {
    /// List the models' prices and the currencies' rates
    List,
    /// Set a model's price, in US dollars for a million tokens
    Set {
        /// The model's name, or the start of several names followed by *
        model: Label,
        /// The price of a million tokens sent to the model
        #[arg(long, value_name = "USD", value_parser = parse_usd)]
        input: f64,
        /// The price of a million tokens received from the model
        #[arg(long, value_name = "USD", value_parser = parse_usd)]
        output: f64,
    },
    /// Set a currency's exchange rate, for the budgets in agents' manifests
    Rate {
        /// The currency's code, such as eur
        currency: Label,
        /// What one unit of it is worth, in US dollars
        #[arg(value_parser = parse_usd)]
        usd: f64,
    },
    /// Remove a model's price or a currency's rate
    Remove {
        /// The model or the currency, as `crewbus price list` shows it
        name: Label,
    },
}

pub async fn price(command: PriceCommand, session: &Session) -> Result<()> {
    let intent = if matches!(command, PriceCommand::List) { Intent::Read } else { Intent::Change };
    let client = session.connect(intent).await?;

    let prices = match command {
        PriceCommand::List => client.call(&ShowPrices {}).await?,
        PriceCommand::Set { model, input, output } => {
            let models = [(model, Some(Price { input, output }))].into();
            client.call(&SetPrices { models, ..SetPrices::default() }).await?
        }
        PriceCommand::Rate { currency, usd } => {
            let currencies = [(currency, Some(usd))].into();
            client.call(&SetPrices { currencies, ..SetPrices::default() }).await?
        }
        PriceCommand::Remove { name } => {
            let models = [(name.clone(), None)].into();
            let currencies = [(name, None)].into();
            client.call(&SetPrices { models, currencies }).await?
        }
    };
    session.show(&prices, describe_prices)
}

fn describe_prices(PriceTable { models, currencies }: &PriceTable) -> String {
    if models.is_empty() && currencies.is_empty() {
        return "No prices, so a cost is known only where it is reported. \
                `crewbus price set MODEL --input USD --output USD` adds one."
            .to_owned();
    }
    let rows = models
        .iter()
        .map(|(model, price)| [model.to_string(), format!("${}", price.input), format!("${}", price.output)]);

    let mut lines = vec![table(["MODEL", "A MILLION IN", "A MILLION OUT"], rows)];
    for (currency, usd) in currencies {
        lines.push(format!("1 {} is ${usd}.", sanitize_line(currency)));
    }
    lines.join("\n")
}
