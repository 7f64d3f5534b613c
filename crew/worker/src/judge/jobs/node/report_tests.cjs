// Node loads this file before each program of a check. It has Vitest and Jest write a JUnit XML report, and leaves any
// other program alone. Jest has no such reporter of its own, so this file also serves as its results processor.

const fs = require("node:fs");
const path = require("node:path");

/**
 * The parts of Jest's results that are used.
 * @typedef {{ ancestorTitles: string[], title: string, status: string }} JestTest
 * @typedef {{ testFilePath: string, testResults: JestTest[], testExecError?: unknown }} JestFile
 * @typedef {{ testResults: JestFile[] }} JestResults
 */

const VITEST_COMMANDS_WITHOUT_TESTS = ["bench", "init", "list"];

const folder = process.env.CREWBUS_TEST_REPORTS;
const reportFile = path.join(folder ?? "", `node-${process.pid}.xml`);

/** @param {string} name */
function hasOption(name) {
  return process.argv.some((argument) => argument.startsWith(name));
}

/** @param {string[]} options */
function addOptions(options) {
  const endOfOptions = process.argv.indexOf("--");
  process.argv.splice(endOfOptions < 0 ? process.argv.length : endOfOptions, 0, ...options);
  // A runner that the tests themselves start does not report on the project's tests.
  delete process.env.CREWBUS_TEST_REPORTS;
}

function requestReport() {
  const program = path.parse(process.argv[1] ?? "").name;
  const runsTests = !VITEST_COMMANDS_WITHOUT_TESTS.includes(process.argv[2] ?? "");
  if (program === "vitest" && runsTests && !hasOption("--outputFile")) {
    const forPeople = hasOption("--reporter") ? [] : ["--reporter=default"];
    addOptions([...forPeople, "--reporter=junit", `--outputFile.junit=${reportFile}`]);
  } else if (program === "jest" && !hasOption("--testResultsProcessor")) {
    addOptions([`--testResultsProcessor=${__filename}`]);
  }
}

/** @param {string} text */
function escapeXml(text) {
  return text.replace(/\p{Cc}/gu, " ").replace(/[<>&"]/g, (character) => `&#${character.charCodeAt(0)};`);
}

/**
 * @param {string} file
 * @param {JestTest} test
 */
function testCase(file, test) {
  const name = [...test.ancestorTitles, test.title].join(" > ");
  const outcome = { passed: "", failed: "<failure/>" }[test.status] ?? "<skipped/>";
  return `<testcase classname="${escapeXml(file)}" name="${escapeXml(name)}">${outcome}</testcase>`;
}

/**
 * @param {JestResults} results
 * @returns {JestResults}
 */
function writeJestReport(results) {
  const cases = [];
  for (const { testFilePath, testResults, testExecError } of results.testResults) {
    const file = path.relative(process.cwd(), testFilePath);
    cases.push(...testResults.map((test) => testCase(file, test)));
    if (testExecError) {
      cases.push(testCase(file, { ancestorTitles: [], title: file, status: "failed" }));
    }
  }
  fs.writeFileSync(reportFile, `<testsuite name="jest">\n${cases.join("\n")}\n</testsuite>\n`);
  return results;
}

if (folder) {
  requestReport();
}
module.exports = writeJestReport;
