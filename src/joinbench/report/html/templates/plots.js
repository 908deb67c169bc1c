// Draws each figure of the page, one at a time, so that the page can be read meanwhile.
(async () => {
  const isTouch = matchMedia("(pointer: coarse)").matches;

  function template() {
    const style = getComputedStyle(document.body);
    const shade = (name) => style.getPropertyValue(name).trim();
    const axis = () => ({
      automargin: true,
      gridcolor: "rgba(139,147,161,0.2)",
      zeroline: false,
      ticklabelstandoff: 4,
      title: { standoff: 8 },
    });
    return {
      layout: {
        font: { family: style.fontFamily, size: 12, color: shade("--soft") },
        paper_bgcolor: "rgba(0,0,0,0)",
        plot_bgcolor: "rgba(0,0,0,0)",
        margin: { l: 4, r: 8, t: 8, b: 4 },
        legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", traceorder: "normal", maxheight: 400 },
        hovermode: "closest",
        hoverlabel: { bgcolor: shade("--card"), bordercolor: shade("--soft"), font: { color: shade("--ink") }, align: "left" },
        modebar: { bgcolor: shade("--card"), color: shade("--soft"), activecolor: shade("--ink") },
        // On a phone, a drag must scroll the page.
        dragmode: isTouch ? false : "zoom",
        xaxis: axis(),
        yaxis: axis(),
      },
    };
  }

  // A night's mark leads to its run. Plotly makes its marks anew whenever it draws.
  function linkMarks(plot) {
    for (const trace of plot.querySelectorAll(".scatterlayer .trace")) {
      const { meta, name, customdata, hovertext } = trace.__data__[0].trace;
      for (const mark of meta === "tab stop" ? trace.querySelectorAll(".point") : []) {
        const at = mark.__data__.i;
        if (!customdata[at]) continue;
        mark.setAttribute("tabindex", "0");
        mark.setAttribute("role", "link");
        mark.setAttribute("aria-label", `${name}: ${hovertext[at].replaceAll("<br>", ", ")}`);
        mark.onkeydown = ({ key }) => key === "Enter" && location.assign(customdata[at]);
      }
    }
  }

  // Buttons are named one by one, since some of Plotly's own lead to its services.
  const config = {
    responsive: true,
    displaylogo: false,
    showTips: false,
    displayModeBar: isTouch ? false : "hover",
    modeBarButtons: [["resetScale2d", "toImage"]],
  };
  const drawn = [];
  matchMedia("screen and (prefers-color-scheme: dark)").onchange = () =>
    drawn.forEach((plot) => Plotly.relayout(plot, { template: template() }));

  for (const plot of document.querySelectorAll(".plot")) {
    const { data, layout } = JSON.parse(plot.nextElementSibling.textContent);
    try {
      await Plotly.newPlot(plot, data, { ...layout, template: template() }, config);
      drawn.push(plot);
      // A legend that wraps would take its room from the plot.
      const more = (plot.querySelector(".legend")?.getBBox().height ?? 0) - 30;
      if (more > 10) {
        plot.style.height = `${layout.height + more}px`;
        await Plotly.relayout(plot, { height: layout.height + more });
      }
      if (layout.meta === "runs") {
        plot.on("plotly_click", ({ points: [{ customdata }] }) => customdata && location.assign(customdata));
        plot.on("plotly_afterplot", () => linkMarks(plot));
        linkMarks(plot);
      }
    } catch (error) {
      plot.textContent = "This plot could not be drawn.";
      console.error(error);
    }
    await new Promise((resume) => setTimeout(resume));
  }
  document.body.dataset.ready = "true";
})();
