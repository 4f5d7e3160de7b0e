"use strict";
{
  const form = document.querySelector("form"), main = document.querySelector("main");
  form.addEventListener("change", () => form.submit());
  // Deep stacks make a tall graph whose top holds little: start at the root, and bring the header.
  const header = document.getElementById("header"), root = main.querySelector(".frame svg");
  main.addEventListener("scroll", () => header.setAttribute("transform", `translate(0 ${main.scrollTop})`));
  if (root) main.scrollTop = Number(root.getAttribute("y")) + 50 - main.clientHeight;
}
