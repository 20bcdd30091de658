// The matrix has columns only where they leave every red cell in view. Otherwise it is stacked.
const matrix = document.getElementById("matrix");
let fittedWidth;

function fitMatrix() {
  // A phone also resizes the window as its address bar comes and goes.
  if (fittedWidth === innerWidth) return;
  fittedWidth = innerWidth;
  const isPhone = matchMedia("(max-width: 40rem)").matches;
  matrix.classList.toggle("stacked", isPhone);
  if (isPhone) return;
  const overflows = cell => cell.offsetLeft + cell.offsetWidth > matrix.parentElement.clientWidth;
  matrix.classList.toggle("stacked", [...matrix.querySelectorAll("td.failed")].some(overflows));
}

addEventListener("resize", fitMatrix);
fitMatrix();
